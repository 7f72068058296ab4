"""Giving each column its role: feature, sensitive attribute, ID, weights, or left out."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.attribute_kinds import KindSetting, by_type, kinds_of
from fairaa_dask.inputs.recipe import FILE, Missing, Recipe, fold
from fairaa_dask.inputs.tables.cells import Cells, seem_categories
from fairaa_dask.inputs.tables.files import file_labels
from fairaa_dask.inputs.tables.recipe import TableOptions, listed
from fairaa_dask.inputs.tables.source import CellCounts, Source, unnamed

_NAMES_SHOWN = 20
"""The most column names in a message: a few lines of a terminal."""
_JUDGED_CELLS = 1_000
"""The values that suggest whether a column is numeric. A wrong guess costs a second parse."""


@dataclass(frozen=True)
class Plan:
    """The role of each column, under its name in the first file that has it."""

    numeric: list[str]
    categorical: list[str]
    sensitive: list[str | None]
    """None stands for the file that a row came from."""
    sensitive_kind: KindSetting
    id: str | None
    weights: str | None
    missing: Missing
    file_groups: list[str]
    """Each file's group, if that is an attribute."""
    names_files: bool
    """Whether a row's identity tells its file."""
    undecided: list[str] = field(default_factory=list)
    """Columns that are features if they prove numeric. Those that seem so are in `numeric`."""
    left_out: dict[str, str] = field(default_factory=dict)
    allow_unseen: bool = False
    """Whether a category that the recipe lacks is a gap, and not an error."""
    finds_copies: bool = False
    """Whether a feature that proves to be an attribute in another form is left out."""


def plan_from_options(sources: Sequence[Source], options: TableOptions) -> Plan:
    """Assign the roles from the user's options, and guess from the first rows what is numeric."""
    everywhere = _all_names(sources)

    def find(option: str, names: Sequence[str | None]) -> list[str]:
        return list(dict.fromkeys(_find(sources, name, option) for name in names if name))

    for name in options.exclude:
        if fold(name) not in everywhere:
            _find(sources, name, "--exclude")
    excluded = {everywhere[fold(name)] for name in options.exclude}
    categorical = [x for x in find("--categorical", options.categorical) if x not in excluded]
    chosen = find("--columns", _with_elements(sources, options.columns))
    sensitive = find("--sensitive", options.sensitive)
    identity, weights = find("--id", [options.id]), find("--weights", [options.weights])
    file_groups = _new_file_groups(sources) if options.sensitive_from_file else []

    names, kinds = [*sensitive, *[FILE] * options.sensitive_from_file], options.sensitive_kind
    kinds_of(kinds, names)  # refuses a misspelt name
    numeric = [name for name in chosen if name not in excluded and name not in categorical]
    if options.predates_attribute_rules:
        kinds = by_type(kinds, names)
    else:
        numeric = [name for name in numeric if name not in sensitive]
        categorical = [name for name in categorical if name not in sensitive]
    reasons = {
        **dict.fromkeys(everywhere.values() if chosen else [], "not in --columns"),
        **dict.fromkeys(_unnamed(sources), "it has no name, like a row index"),
        **_added_by_writer(sources),
        **dict.fromkeys(excluded, "in --exclude"),
        **dict.fromkeys(identity, "the ID"),
        **dict.fromkeys(weights, "the weights"),
        **dict.fromkeys(sensitive, "a sensitive attribute"),
    }
    used = {*numeric, *categorical}
    undecided = []
    for name in everywhere.values():
        if name in reasons or name in used:
            continue
        seems_numeric = _first_counts(sources, name).is_numeric
        if lacking := next((source for source in sources if name not in source), None):
            if seems_numeric:
                raise InputError(
                    f"The files differ in their columns: {lacking.file} has no {name!r}. "
                    "Rename it, or leave it out with --exclude."
                )
            reasons[name] = f"not in {lacking.file}"
            continue
        undecided.append(name)
        numeric += [name] * seems_numeric
    return Plan(
        numeric=numeric,
        categorical=categorical,
        sensitive=[*sensitive, *[None] * options.sensitive_from_file],
        sensitive_kind=kinds,
        id=next(iter(identity), None),
        weights=next(iter(weights), None),
        missing=options.missing or "error",
        file_groups=file_groups,
        names_files=len(sources) > 1 and not options.sensitive_from_file,
        undecided=undecided,
        finds_copies=not options.predates_attribute_rules,
        left_out={x: reasons[x] for x in everywhere.values() if x in reasons and x not in used},
    )


def with_guesses(sources: Sequence[Source], options: TableOptions) -> TableOptions:
    """Add the roles that `options.guesses` asks for, judging text by its first rows."""
    if options.guesses is None:
        return options

    def everywhere(name: str | None) -> str | None:
        return name if name and all(name in source for source in sources) else None

    identity = options.id or next(filter(everywhere, options.guesses.ids), None)
    weights = options.weights or everywhere(options.guesses.weights)
    roles = (identity, weights, *options.categorical, *options.exclude, *_unnamed(sources))
    taken = {fold(name) for name in (*roles, *_added_by_writer(sources)) if name}
    found = [
        name
        for name in options.columns or column_order(sources)
        if fold(name) not in taken and everywhere(name) and _holds_categories(sources, name)
    ]
    return replace(
        options, id=identity, weights=weights, categorical=(*options.categorical, *found)
    )


def column_order(sources: Sequence[Source]) -> list[str]:
    """List the columns of all the files, in the order in which they first appear."""
    return list(_all_names(sources).values())


def _holds_categories(sources: Sequence[Source], name: str) -> bool:
    if _first_counts(sources, name).is_numeric:
        return False
    cells = (Cells.of(x.first_values(name), x.spelling.in_column(name)) for x in sources)
    values = [text for each in cells for text in each.values().drop_null().to_pylist()]
    return seem_categories(len(set(values)), len(values))


def plan_from_recipe(
    sources: Sequence[Source], options: TableOptions, recipe: Recipe, need_sensitive: bool
) -> Plan:
    """Assign the roles that a recipe remembers, and refuse options that change the features."""
    categorical = [column.column for column in recipe.categorical]
    options = replace(options, columns=_with_elements(sources, options.columns))
    _check_same_features(options, recipe)
    for name in (*recipe.numeric, *categorical):
        _find(sources, name, "the model")
    sensitive = _attribute_columns(sources, options, recipe) if need_sensitive else []
    identity = _find(sources, options.id, "--id") if options.id else recipe.id
    if identity and not all(identity in source for source in sources):
        identity = None
    # Weights shape a fit, but not a row's own result, so the remembered ones are not read.
    weights = _find(sources, options.weights, "--weights") if options.weights else None
    features = set(map(fold, (*recipe.numeric, *categorical)))
    parts = {
        fold(identity or ""): "the ID",
        fold(weights or ""): "the weights",
        **{fold(name): "a sensitive attribute" for name in sensitive if name},
    }
    from_file = None in sensitive or any(known.column is None for known in recipe.sensitive)
    return Plan(
        numeric=list(recipe.numeric),
        categorical=categorical,
        sensitive=sensitive,
        sensitive_kind=options.sensitive_kind,
        id=identity,
        weights=weights,
        missing=options.missing or recipe.missing,
        file_groups=_known_file_groups(sources, sensitive, recipe),
        names_files=len(sources) > 1 and not from_file,
        allow_unseen=options.unseen == "missing",
        left_out={
            name: parts.get(key, "not a feature of the model")
            for key, name in _all_names(sources).items()
            if key not in features
        },
    )


def _attribute_columns(
    sources: Sequence[Source], options: TableOptions, recipe: Recipe
) -> list[str | None]:
    """Find the column for each of the recipe's attributes, in the recipe's order."""
    known = [attribute.column for attribute in recipe.sensitive]
    given = [*options.sensitive, *[None] * options.sensitive_from_file]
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
        for name, own in zip(known, recipe.sensitive, strict=True):
            if name and own.column and name != own.column:
                message = f"The column {name!r} is taken for the model's attribute {own.column!r}."
                warnings.warn(message, DataWarning, stacklevel=2)
    advice = " If another column holds that attribute, name it with --sensitive."
    return [name and _find(sources, name, "the model", advice) for name in known]


def _new_file_groups(sources: Sequence[Source]) -> list[str]:
    """Name a group after each file."""
    if len(sources) < 2:
        raise InputError("--sensitive-from-file needs two files or more: one for each group.")
    return file_labels([source.file for source in sources])


def _known_file_groups(
    sources: Sequence[Source], sensitive: Sequence[str | None], recipe: Recipe
) -> list[str]:
    """Match each file's name to one of the recipe's groups, if the file is an attribute."""
    if None not in sensitive:
        return []
    if not (labels := recipe.sensitive[sensitive.index(None)].labels):
        return _new_file_groups(sources)
    by_key = {fold(str(label)): str(label) for label in labels}
    groups = []
    for source in sources:
        spellings = source.file.spellings()
        found = [x for x in spellings if x in labels] + [
            by_key[fold(x)] for x in spellings if fold(x) in by_key
        ]
        if not found:
            raise InputError(
                f"The group of a row is the name of its file, one of {listed(labels)}, and "
                f"{source.file} is none of them. Give the file its group's name, or add a column "
                "with these labels and name it with --sensitive."
            )
        groups.append(found[0])
    return groups


def _check_same_features(options: TableOptions, recipe: Recipe) -> None:
    """Refuse options that would add a feature to a recipe's, or remove one."""
    one_hot = {fold(each.column) for each in recipe.categorical}
    features = set(map(fold, recipe.columns))
    attributes = [each.column for each in recipe.sensitive if each.column]
    excluded = set(map(fold, [*options.exclude, *attributes]))
    changes = {
        "--columns": [x for x in options.columns if fold(x) not in features | excluded],
        "--categorical": [x for x in options.categorical if fold(x) not in one_hot | excluded],
        "--exclude": [x for x in options.exclude if fold(x) in features],
    }
    for option, names in changes.items():
        if names:
            raise InputError(
                f"{option} {listed(names)} would change the features, which the fit has settled. "
                "Leave the option out."
            )


def _with_elements(sources: Sequence[Source], names: Sequence[str]) -> tuple[str, ...]:
    """Replace the name of a column of lists with those of the longest lists' elements."""
    return tuple(x for name in names for x in max((s.elements(name) for s in sources), key=len))


def _find(sources: Sequence[Source], name: str, user: str, advice: str = "") -> str:
    """Return a column's name as the first file spells it, or raise if any file lacks it.

    `user` is the option or the model that needs the column, for the message.
    """
    for source in sources:
        if name not in source:
            if source.dialect and not advice:
                advice = " If those are not its names, see --sep, --skip-rows and --names."
            raise InputError(
                f"{source.file} has no column {name!r}, which {user} needs. "
                + (hint := _hint(source, name))
                + ("" if hint.endswith("?") else advice)
            )
    return sources[0].names[sources[0].place(name)]


def _hint(source: Source, name: str) -> str:
    """Write a sentence that helps with a name that was not found."""
    if close := difflib.get_close_matches(fold(name), map(fold, source.names), n=1, cutoff=0.8):
        return f"Did you mean {source.names[source.place(close[0])]!r}?"
    hint = f"Its columns are {listed(source.names, _NAMES_SHOWN)}."
    # In a wide table of measurements, the few columns of labels are the likeliest to be meant.
    texts = [x for x in source.names[_NAMES_SHOWN:] if _first_counts([source], x).words]
    return f"{hint} Of the rest, these hold text: {listed(texts, _NAMES_SHOWN)}." if texts else hint


def _all_names(sources: Sequence[Source]) -> Mapping[str, str]:
    """Map the key of every column in any file to its first spelling."""
    names: dict[str, str] = {}
    for source in sources:
        for name in source.names:
            names.setdefault(fold(name), name)
    return names


def _unnamed(sources: Sequence[Source]) -> set[str]:
    return {
        unnamed(place)
        for source in sources
        for place, name in enumerate(source.own_names)
        if not name
    }


def _added_by_writer(sources: Sequence[Source]) -> dict[str, str]:
    """Map each column that a file's writer added to the data to the reason for leaving it out."""
    names = column_order(sources)
    return {x: why for source in sources for x in names if (why := source.about(x).reason)}


def _first_counts(sources: Sequence[Source], name: str) -> CellCounts:
    """Count the numbers and words among a column's first values."""
    counted = CellCounts()
    for source in sources:
        if name in source and counted.numbers + counted.words < _JUDGED_CELLS:
            counted.add(
                Cells.of(source.first_values(name), source.spelling.in_column(name)), source, 0
            )
    return counted
