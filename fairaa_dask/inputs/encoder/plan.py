"""Giving each column its role: feature, sensitive attribute, ID, weights, or left out."""

import difflib
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import chain

from fairaa_dask.errors import DataWarning, InputError, option
from fairaa_dask.inputs.attributes.kinds import kinds_of
from fairaa_dask.inputs.encoder import FILE, Encoder, Missing, fold
from fairaa_dask.inputs.encoder.defaults import IdKind, has_id_name, holds_categories, id_kind
from fairaa_dask.inputs.encoder.entries.labels import label_key
from fairaa_dask.inputs.encoder.entries.numbers import EntryCounts
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.selection import selected
from fairaa_dask.inputs.encoder.table import Table
from fairaa_dask.inputs.encoder.wording import listed

TEXT = "text"
"""The reason for which a column of words, dates or lists is left out."""

_ATTRIBUTE = "a sensitive attribute"
_NOT_CHOSEN = "not in `columns`"
_AUTO = "auto"
"""Among the categorical columns, this stands for all the text that has few labels."""
_NAMES_SHOWN = 20
"""The most column names in a message: a few lines of a terminal."""
_JUDGED_ENTRIES = 1_000
"""The values that suggest whether a column is numeric. A wrong guess costs a second read."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The role of each column, under its name in the first table that has it."""

    options: TableOptions
    columns: list[str]
    """All the columns, in the order in which they first appear."""
    numeric: list[str]
    ordinal: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Those of `numeric` that hold words, with the words for 1, 2, 3 and so on."""
    categorical: list[str] = field(default_factory=list)
    as_is: Set[str] = frozenset()
    sensitive: list[str | None] = field(default_factory=list)
    """None stands for the file that a row came from."""
    id: str | None = None
    id_is_declared: bool = False
    weights: str | None = None
    missing: Missing = "ignore"
    no_data: Mapping[str, float] = field(default_factory=dict)
    """The code that is a gap in each of some numeric columns."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The unit that a fit found in the entries of each of some numeric columns."""
    undecided: list[str] = field(default_factory=list)
    """Columns that are features if they prove numeric. Those that seem so are in `numeric`."""
    left_out: dict[str, str] = field(default_factory=dict)
    has_only_text: bool = False
    """Whether the categorical columns were taken because no column holds numbers."""
    file_groups: list[str] = field(default_factory=list)
    """Each file's group, if that is an attribute."""
    writes_all_rows: bool = False
    """Whether the rows that a fit cannot use are stored too, so that S has a place for each."""
    finds_copies: bool = False
    """Whether a feature that proves to be an attribute in another form is left out."""
    of_frame: bool = False

    def merges_labels(self, column: str) -> bool:
        """Tell whether the spellings of a label count as one in this column."""
        return self.options.infers and column not in self.as_is


def plan_from_options(tables: Sequence[Table], options: TableOptions) -> Plan:
    """Assign the roles from the user's options, and guess the others from the first rows."""
    plan = _named_roles(tables, _with_usual_roles(tables, options))
    free = [name for name in plan.undecided if name not in plan.left_out]
    numeric = {x for x in free if first_counts(tables, x, infers=options.infers).is_numeric}
    plan = replace(plan, left_out=plan.left_out | _not_everywhere(tables, free, numeric))
    ids = _likely_ids(tables, plan) if options.infers and not options.guesses else {}
    has_features = bool(plan.numeric or plan.categorical or numeric - ids.keys())

    asked = bool(options.guesses) or (_AUTO in options.categorical and _AUTO not in tables[0])
    if asked or (options.infers and not has_features):
        taken = {*numeric, *ids, *plan.left_out, *plan.ordinal}
        texts = [x for x in (*plan.undecided, *plan.numeric) if x not in taken]
        texts = [x for x in texts if not first_counts(tables, x).is_numeric]
        found = [name for name in texts if holds_categories(tables, name)]
        plan = replace(plan, categorical=plan.categorical + found, has_only_text=not asked)
    if not (has_features or plan.categorical):
        ids = {x: kind for x, kind in ids.items() if x not in numeric}  # or nothing would be left
    plan = _without_ids(plan, ids, numeric)

    taken = {*plan.left_out, *plan.categorical}
    free = [name for name in plan.undecided if name not in taken]
    undecided = [x for x in free if any(table.may_hold_numbers(x) for table in tables)]
    left_out = plan.left_out | dict.fromkeys({*free} - {*undecided}, TEXT)
    features = {*plan.numeric, *numeric} - taken
    return replace(
        plan,
        numeric=[x for x in (plan.numeric if options.columns else plan.columns) if x in features],
        undecided=undecided,
        left_out={name: left_out[name] for name in plan.columns if name in left_out},
    )


def _named_roles(tables: Sequence[Table], options: TableOptions) -> Plan:
    """Return the plan of the columns that the options name. The others are undecided."""
    columns = _column_order(tables)

    def find(setting: str, names: Iterable[str | None]) -> list[str]:
        return list(dict.fromkeys(_find(tables, x, f"`{setting}`") for x in _meant(tables, names)))

    def anywhere(setting: str, names: Sequence[str]) -> set[str]:
        return {_spelled(tables, x) or find(setting, [x])[0] for x in selected(names, columns)}

    sensitive = find("sensitive_features", options.sensitive)
    weights = find("sample_weight", [options.weights])
    kinds_of(options.sensitive_kind, [*sensitive, *[FILE] * options.sensitive_from_file])
    identity, excluded = find("id", [options.id]), anywhere("exclude", options.exclude)

    def features(setting: str, names: Sequence[str]) -> list[str]:
        """Find features. A pattern passes over the columns that have another role."""
        barred = {*identity, *weights, *sensitive} - {_spelled(tables, name) for name in names}
        barred |= {*excluded, *sensitive} if options.infers else excluded
        return [name for name in find(setting, names) if name not in barred]

    named = [x for x in options.categorical if x != _AUTO or _AUTO in tables[0]]
    categorical = features("categorical", named)
    ordinal: dict[str, Sequence[str]] = {}
    for pattern, words in options.ordinal.items():
        ordinal |= dict.fromkeys(features("ordinal", [pattern]), words)
    if both := [name for name in categorical if name in ordinal]:
        raise InputError(f"{both[0]!r} cannot be both categorical and ordinal. Choose one.")
    numeric = dict.fromkeys([*features("columns", options.columns), *ordinal])
    used = {*numeric, *categorical}
    reasons = {
        **dict.fromkeys(columns if options.columns else [], _NOT_CHOSEN),
        **_added_by_writer(tables, infers=options.infers),
        **dict.fromkeys(excluded, "in `exclude`"),
        **dict.fromkeys(identity, "the ID"),
        **dict.fromkeys(weights, "the weights"),
        **dict.fromkeys(sensitive, _ATTRIBUTE),
    }
    return Plan(
        options=options,
        columns=columns,
        numeric=[name for name in numeric if name not in categorical],
        ordinal=ordinal,
        categorical=categorical,
        as_is=anywhere("as_is", options.as_is),
        sensitive=[*sensitive, *[None] * options.sensitive_from_file],
        id=next(iter(identity), None),
        id_is_declared=bool(identity),
        weights=next(iter(weights), None),
        missing=options.missing or ("ignore" if options.infers else "error"),
        undecided=[name for name in columns if name not in used],
        left_out={name: reason for name, reason in reasons.items() if name not in used},
        writes_all_rows=options.infers and options.missing in (None, "ignore"),
        finds_copies=options.infers and not tables[0].is_frame,
        of_frame=tables[0].is_frame,
    )


def _likely_ids(tables: Sequence[Table], plan: Plan) -> dict[str, IdKind]:
    """Find the IDs among the columns that have no role, and those that a file's writer added.

    A column that `columns` passes over may still name the rows, if it is named like an ID.
    """

    def may_be(name: str) -> bool:
        about, reason = tables[0].about(name), plan.left_out.get(name)
        is_marked = about.origin in ("index", "respondent ID") and reason == about.reason
        is_free = not reason or is_marked or (reason == _NOT_CHOSEN and has_id_name(name))
        return is_free and name not in plan.as_is and all(name in table for table in tables)

    return {x: kind for x in filter(may_be, plan.undecided) if (kind := id_kind(tables[0], x))}


def _without_ids(plan: Plan, ids: Mapping[str, IdKind], numeric: Set[str]) -> Plan:
    """Leave these IDs out. Unless the user named one, the best of them names the rows."""
    unique = sorted((x for x in ids if ids[x] != "repeated"), key=lambda x: ids[x] != "named")
    if unique and not plan.id:
        plan = replace(plan, id=unique[0], id_is_declared=ids[unique[0]] == "named")
    left_out = dict(plan.left_out)
    for name in ids:
        left_out[name] = "taken for the ID" if name == plan.id else "it looks like an ID"
        if name in numeric:
            left_out[name] += f" ({option('as_is', [name])} makes it a feature)"
    return replace(plan, left_out=left_out)


def _with_usual_roles(tables: Sequence[Table], options: TableOptions) -> TableOptions:
    """Add the ID and the weights that `options.guesses` names, if every table has them."""
    if (guesses := options.guesses) is None:
        return options

    def everywhere(name: str | None) -> str | None:
        return name if name and all(name in table for table in tables) else None

    identity = options.id or next(filter(everywhere, guesses.ids), None)
    return replace(options, id=identity, weights=options.weights or everywhere(guesses.weights))


def _added_by_writer(tables: Sequence[Table], *, infers: bool) -> dict[str, str]:
    """Map each column that a table's writer added to the data to the reason to leave it out."""
    found = {}
    for table in tables:
        for name in table.names:
            if table.is_unnamed(name):
                found[name] = "it has no name, like a row index"
            elif infers and (reason := table.about(name).reason):
                found[_spelled(tables, name) or name] = reason
    return found


def _not_everywhere(tables: Sequence[Table], names: list[str], numeric: set[str]) -> dict[str, str]:
    """Give the reason to leave out each column that a table lacks, or raise if it is numeric."""
    lacking = {x: table for table in reversed(tables) for x in names if x not in table}
    for name in (name for name in lacking if name in numeric):
        raise InputError(
            f"The files differ in their columns: {lacking[name]} has no {name!r}. "
            "Rename it, or leave it out with `exclude`."
        )
    return {name: f"not in {table}" for name, table in lacking.items()}


def plan_from_encoder(
    tables: Sequence[Table], options: TableOptions, encoder: Encoder, need_sensitive: bool
) -> Plan:
    """Assign the roles that an encoder remembers, and refuse options that change the features."""
    columns = _column_order(tables)
    _check_same_features(tables, options, encoder)
    features = {_find(tables, name, "the model") for name in encoder.columns}
    others = [name for name in columns if name not in features]

    def is_taken(name: str | None) -> bool:
        return bool(options.takes_remembered and name and all(name in table for table in tables))

    if options.takes_remembered and encoder.sensitive:
        is_named = bool(options.sensitive or options.sensitive_from_file)
        need_sensitive |= is_named or all(is_taken(each.column) for each in encoder.sensitive)
    sensitive = _attribute_columns(tables, options, encoder) if need_sensitive else []
    identity = _find(tables, options.id, "`id`") if options.id else encoder.id
    if identity and not all(identity in table for table in tables):
        identity = None
    # Weights shape a fit, but not a row's own result, so the remembered ones are seldom read.
    weights = options.weights or (encoder.weights if is_taken(encoder.weights) else None)
    weights = weights and _find(tables, weights, "`sample_weight`")
    roles = {identity: "the ID", weights: "the weights"} | dict.fromkeys(sensitive, _ATTRIBUTE)
    reasons = {fold(name): reason for name, reason in roles.items() if name}
    as_is = {_spelled(tables, name) or name for name in selected(options.as_is, columns)}
    return Plan(
        options=replace(options, infers=encoder.infers),
        columns=columns,
        numeric=list(encoder.numeric),
        ordinal=encoder.ordinal,
        categorical=[column.column for column in encoder.categorical],
        as_is={*encoder.as_is, *as_is},
        sensitive=sensitive,
        id=identity,
        id_is_declared=bool(options.id) or encoder.id_is_declared,
        weights=weights,
        missing=options.missing or encoder.missing,
        writes_all_rows=(options.missing or encoder.missing) == "ignore",
        units=encoder.units,
        no_data={
            x: code for x, code in encoder.no_data.items() if _spelled(tables, x) not in as_is
        },
        left_out={x: reasons.get(fold(x), "not a feature of the model") for x in others},
    )


def _attribute_columns(
    tables: Sequence[Table], options: TableOptions, encoder: Encoder
) -> list[str | None]:
    """Find the column for each of the encoder's attributes, in the encoder's order."""
    known = [attribute.column for attribute in encoder.sensitive]
    given = [*selected(options.sensitive, tables[0].names), *[None] * options.sensitive_from_file]
    keys, known_keys = ([name and fold(name) for name in names] for names in (given, known))
    renamed = [name for name, key in zip(given, keys, strict=True) if key not in known_keys]
    if renamed and len(given) != len(known):
        raise InputError(
            f"The model has {len(known)} sensitive attributes, and {len(given)} are given. "
            "Give one for each, in the order of the fit, or none."
        )
    if renamed:
        known = [
            name if key in keys else renamed.pop(0)
            for name, key in zip(known, known_keys, strict=True)
        ]
        for name, own in zip(known, encoder.sensitive, strict=True):
            if name and own.column and name != own.column:
                message = f"The column {name!r} is taken for the model's attribute {own.column!r}."
                warnings.warn(message, DataWarning, stacklevel=2)
    advice = " If another column holds that attribute, name it with `sensitive_features`."
    return [name and _find(tables, name, "the model", advice) for name in known]


def _check_same_features(tables: Sequence[Table], options: TableOptions, encoder: Encoder) -> None:
    """Refuse options that would add a feature to an encoder's, change one, or remove one."""

    def keys(names: Iterable[str | None]) -> set[str]:
        return set(map(fold, _meant(tables, names)))

    def order(words: Sequence[str]) -> list[str]:
        return list(map(label_key, words))

    features, one_hot = keys(encoder.columns), keys(each.column for each in encoder.categorical)
    others = keys(
        [*options.exclude, encoder.id, encoder.weights, *(x.column for x in encoder.sensitive)]
    )
    orders = {fold(name): order(words) for name, words in encoder.ordinal.items()}
    changes = {
        "columns": keys(options.columns) - features - others,
        "categorical": keys(options.categorical) - one_hot - others - {_AUTO},
        "ordinal": {
            name
            for given, words in options.ordinal.items()
            for name in keys([given]) - others
            if orders.get(name) != order(words)
        },
        "exclude": keys(options.exclude) & features,
    }
    for setting, names in changes.items():
        if names:
            raise InputError(
                f"`{setting}` would change the features in {listed(sorted(names))}, which the fit "
                "has settled. Leave the option out."
            )


def _meant(tables: Sequence[Table], names: Iterable[str | None]) -> list[str]:
    """List the columns that names, patterns and ranges stand for. Lists give their elements."""
    elements = (max((table.elements(x) for table in tables), key=len) for x in filter(None, names))
    return selected(chain.from_iterable(elements), _column_order(tables))


def _spelled(tables: Sequence[Table], name: str) -> str | None:
    """Return a column's name as the first table that has it spells it."""
    return next((table.names[table.place(name)] for table in tables if name in table), None)


def _find(tables: Sequence[Table], name: str, user: str, advice: str = "") -> str:
    """Return a column's name as the first table spells it, or raise if any table lacks it.

    `user` is the option or the model that needs the column, for the message.
    """
    for table in tables:
        if name not in table:
            if table.separator and not advice:
                advice = " If those are not its names, see `sep`, `skip_rows` and `names`."
            raise InputError(
                f"{table} has no column {name!r}, which {user} needs. "
                + (hint := _hint(table, name))
                + ("" if hint.endswith("?") else advice)
            )
    return tables[0].names[tables[0].place(name)]


def _hint(table: Table, name: str) -> str:
    """Write a sentence that helps with a name that was not found."""
    if close := difflib.get_close_matches(fold(name), map(fold, table.names), n=1, cutoff=0.8):
        return f"Did you mean {table.names[table.place(close[0])]!r}?"
    hint = f"Its columns are {listed(table.names, _NAMES_SHOWN)}."
    # In a wide table of measurements, the few columns of labels are the likeliest to be meant.
    texts = [x for x in table.names[_NAMES_SHOWN:] if first_counts([table], x).words]
    return f"{hint} Of the rest, these hold text: {listed(texts, _NAMES_SHOWN)}." if texts else hint


def _column_order(tables: Sequence[Table]) -> list[str]:
    """List the columns of all the tables, each as it is first spelled."""
    later = {_spelled(tables, name) or name: None for table in tables[1:] for name in table.names}
    return list(dict.fromkeys([*tables[0].names, *later]))


def first_counts(tables: Sequence[Table], name: str, *, infers: bool = True) -> EntryCounts:
    """Count the numbers and words among a column's first values."""
    counts = EntryCounts()
    for table in (table for table in tables if name in table):
        if table.is_typed(name):
            counts.numbers += _JUDGED_ENTRIES
        elif not table.may_hold_numbers(name):
            counts.words += _JUDGED_ENTRIES
        elif counts.numbers + counts.words < _JUDGED_ENTRIES:
            counts.read(table.entries(name), table, 0, infers=infers)
    return counts
