"""Several commands share these options, which say how to read the input and set up a model."""

import csv
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

from fairaa_dask.cli.commands.name import keep_names
from fairaa_dask.errors import InputError

if TYPE_CHECKING:
    from fairaa_dask.fit.options import Spec
    from fairaa_dask.inputs.encoder.options import TableOptions

Command = TypeVar("Command", bound=Callable[..., Any])

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


quiet_option = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of words.")


def archetype_names_option(command: Callable[..., None]) -> Callable[..., None]:
    """Add --archetype-names. A command that has read a RESULT without names leaves them there."""

    @wraps(command)
    def naming(**values: Any) -> None:
        command(**values)
        if values["archetype_names"] and "result" in values:
            keep_names(values["result"], values["archetype_names"])

    return click.option(
        "--archetype-names",
        metavar="A,B,...",
        callback=lambda _context, _option, text: None if text is None else _split(text),
        help="Names for the archetypes, in their order, which a result without names keeps. Put a "
        "name that has a comma in double quotes.",
    )(naming)


def all_of(command: Command, *options: Callable[[Command], Command]) -> Command:
    """Add options to a command, so that its help lists them in this order."""
    for option in reversed(options):
        command = option(command)
    return command


def input_options(command: Command) -> Command:
    """Add the options that tables and Zarr input share."""
    return all_of(
        command,
        click.option(
            "--sensitive",
            metavar="NAME",
            multiple=True,
            is_eager=True,  # --sensitive-kind looks at it
            help="The column or array of a sensitive attribute, such as sex. May be repeated.",
        ),
        click.option(
            "--sensitive-kind",
            metavar="[NAME=]KIND",
            multiple=True,
            callback=_kinds,
            help="groups or continuous, for one attribute or for all. May be repeated. By default, "
            "text and a few whole values are groups, and a quantity such as age is continuous.",
        ),
        click.option("--weights", metavar="NAME", help="The column or array of row weights."),
        click.option(
            "--missing",
            type=click.Choice(["error", "ignore", "drop", "mean"]),
            help="Refuse missing values (the default for arrays), leave them out of the error (the "
            "default for tables), drop their rows, or fill features with their mean. A missing "
            "attribute or weight is never filled.",
        ),
        click.option(
            "--work-dir",
            metavar="DIR",
            help="Where temporary copies go. They are removed afterwards.",
        ),
    )


def table_options(command: Command) -> Command:
    """Add the options that apply to tables alone."""
    return all_of(
        command,
        name_list(
            "--columns",
            "The features. By default, every numeric column but an ID. Any list of columns may "
            "hold patterns and ranges, such as Q2_* and Q1:Q10.",
        ),
        name_list("--exclude", "Columns that are not features."),
        name_list(
            "--categorical",
            "Columns to add as one-hot features, or auto for all text with few labels.",
        ),
        click.option(
            "--ordinal",
            metavar="COLUMNS=A,B,...",
            multiple=True,
            callback=_orders,
            help="Answers on a scale, from the lowest to the highest, to count as 1, 2, 3 and so "
            "on: 'Q*=No,Maybe,Yes'. May be repeated.",
        ),
        name_list("--as-is", "Columns in which no ID, no-data code or misspelt label is inferred."),
        click.option("--id", metavar="NAME", help="The column that identifies a row."),
        click.option(
            "--sensitive-from-file",
            is_flag=True,
            help="The file that a row came from is a sensitive attribute.",
        ),
        click.option("--encoding", metavar="NAME", help="Such as cp1252. By default, UTF-8."),
        click.option(
            "--sep", metavar="CHAR", callback=_separator, help="The separator, such as ';' or tab."
        ),
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
        click.option(
            "--skip-rows",
            metavar="N",
            type=click.IntRange(min=0),
            help="The lines to skip at the top of each file.",
        ),
        click.option("--sheet", metavar="NAME", help="The sheet of an Excel workbook."),
        name_list("--names", "The column names, for files without a header."),
        click.option(
            "--na",
            metavar="TEXT",
            multiple=True,
            callback=_markers,
            help="A further marker of a missing value, such as '?' or -999, or COLUMN=VALUE for "
            "one column alone. May be repeated.",
        ),
    )


def to_table_options(values: Mapping[str, Any]) -> "TableOptions":
    """Gather a command's values of both sets of options. Its other values are ignored."""
    from dataclasses import fields

    from fairaa_dask.inputs.encoder.options import TableOptions

    names = {field.name for field in fields(TableOptions)}
    return TableOptions(**{name: value for name, value in values.items() if name in names})


def data_options(command: Command) -> Command:
    """Add INPUT... and every option that says how to read it."""
    return all_of(
        command,
        click.argument("inputs", metavar="INPUT...", nargs=-1, required=True),
        input_options,
        click.option(
            "--var",
            metavar="NAME",
            multiple=True,
            help="The array that holds the data; by default, X. May be repeated for a grid. Of "
            "AnnData, a key such as obsm/X_pca or layers/counts; of a 10x folder, a feature type.",
        ),
        click.option(
            "--sample-dim",
            metavar="NAME",
            multiple=True,
            help="A grid's sample dimension; the others become features. May be repeated.",
        ),
        click.option(
            "--feature-weights",
            metavar="NAME",
            help="Weigh a grid's points by this variable, or by their area with coslat.",
        ),
        table_options,
        click.option(
            "--unseen",
            type=click.Choice(["error", "missing"]),
            help="Refuse a category or group that the fit did not see (the default), or go on: "
            "the category is a gap, and a row of the group gets an empty mixture.",
        ),
    )


def model_options(command: Command) -> Command:
    """Add every option but those for K and the strength, of which a sweep takes lists."""
    return all_of(
        command,
        click.option("--standardize", is_flag=True, help="Fit on columns of unit variance."),
        click.option(
            "--scale",
            type=click.Choice(["auto", "none"]),
            help="With auto, the default for tables, each variable counts once: a number gets unit "
            "variance, and a category's one-hot columns get it together.",
        ),
        name_list("--log", "Features to fit as the signed log(1 + |x|), such as amounts of money."),
        click.option(
            "--n-components",
            metavar="N",
            type=int,
            help="Take only the first N columns of the embedding that --var names.",
        ),
        click.option("--archetypoids", is_flag=True, help="Make every archetype one real row."),
        click.option(
            "--accommodate",
            metavar="SHARE",
            type=float,
            help="Fit this share of each group, such as 0.95, the nearest by Mahalanobis distance, "
            "and say whom the archetypes cover as mannequins.",
        ),
        click.option(
            "--plain",
            is_flag=True,
            help="Hide nothing: only give figures by the attribute's groups.",
        ),
        click.option(
            "--enclose",
            is_flag=True,
            help="Find end members, which may lie outside the data if no row is pure.",
        ),
        click.option(
            "--equalize",
            type=click.Choice(["auto", "means"]),
            help="With auto, the default, give all groups the same distribution of mixtures, so "
            "that the attribute cannot be read back. With means, give them only the same mean.",
        ),
        click.option(
            "--bands",
            metavar="NAME=EDGES",
            multiple=True,
            callback=_bands,
            help="Hide a continuous attribute by these bands, as in age=25,60. A band includes its "
            "lower edge. By default the edges are quantiles.",
        ),
        click.option(
            "--blind",
            is_flag=True,
            help="Use a prediction of the attribute, so that S depends on the features alone.",
        ),
        click.option(
            "--kernel", metavar="NAME", help="rbf, laplacian, chi2, poly, linear or cosine."
        ),
        click.option(
            "--gamma", type=float, help="The kernel's gamma. By default it comes from the data."
        ),
        click.option(
            "--landmarks", metavar="R", type=int, help="The number of the kernel's landmarks."
        ),
        click.option(
            "--trim",
            metavar="SHARE",
            type=_share_or_auto,
            help="Set this share of rows, such as 0.02, aside as outliers. auto, the default of a "
            "fair fit, takes only a row that holds most of a column's variance; 0 takes none.",
        ),
        click.option(
            "--solver",
            type=click.Choice(["auto", "pgd"]),
            default="auto",
            help="The few-pass solver (the default), or the paper's gradient descent.",
        ),
        click.option(
            "--init",
            type=click.Choice(["auto", "furthest_sum", "random"]),
            default="auto",
            help="How starts are chosen.",
        ),
        click.option("--n-init", metavar="N", type=int, help="The number of starts."),
        click.option(
            "--max-iter", metavar="N", type=int, help="The most iterations over all rows."
        ),
        click.option(
            "--tol",
            type=float,
            default=1e-5,
            show_default=True,
            help="The relative gain at which to stop.",
        ),
        click.option("--seed", metavar="N", type=int, help="Fixes the result."),
        click.option(
            "--no-audit", is_flag=True, help="Do not test what S reveals of the attribute."
        ),
        json_option,
        quiet_option,
    )


def is_given(value: Any) -> bool:
    """Tell whether an option's value came from the command line. A zero did."""
    return not (value is None or value is False or (isinstance(value, tuple | dict) and not value))


def is_fair(values: Mapping[str, Any]) -> bool:
    """Tell whether a command's `values` name an attribute to hide."""
    return bool(values["sensitive"] or values["sensitive_from_file"]) and not values["plain"]


def build_spec(values: Mapping[str, Any], **own: Any) -> "Spec":
    """Describe the fit that a command's `values` ask for, and check its settings.

    Every option that has the name of a parameter is passed on, unless `own` replaces it.
    """
    from fairaa_dask.fit.options.parameters import defaults, spec_for
    from fairaa_dask.inputs.formats import is_annotated_input

    if values["kernel"] == "precomputed":
        raise InputError("A precomputed kernel is a matrix in memory, so it is for Python only.")
    if not values["kernel"] and (is_given(values["gamma"]) or is_given(values["landmarks"])):
        raise InputError("--gamma and --landmarks need --kernel.")
    annotated = values["var"] and is_annotated_input(values["inputs"][0])
    if is_given(values["n_components"]) and not annotated:
        raise InputError(
            "--n-components takes the first columns of an embedding in AnnData, such as --var "
            "X_pca. The number of archetypes is -k."
        )
    renamed = {
        "use_rep": values["var"][0] if annotated else None,
        "kernel_params": None if values["gamma"] is None else {"gamma": values["gamma"]},
        "n_landmarks": values["landmarks"],
        "random_state": values["seed"],
        "verbose": not values["quiet"],
    }
    known = defaults(fair=True, kernel=True)
    params = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in {**values, **renamed, **own}.items()
        if name in known and is_given(value)
    }
    fair, kernel = is_fair(values), bool(values["kernel"])
    usual = defaults(fair=fair, kernel=kernel)
    if only_fair := [name for name in params if name not in usual]:
        cure = "leave out --plain" if values["plain"] else "name one with --sensitive"
        raise InputError(f"`{only_fair[0]}` needs an attribute to hide; {cure}.")
    return spec_for("Fair" * fair + "Kernel" * kernel + "AA", usual | params)


def _bands(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[float]]:
    """Gather each attribute's edges from every use of --bands."""
    return dict(map(_band_edges, given))


def _band_edges(text: str) -> tuple[str, list[float]]:
    """Split one value of --bands into the attribute's name and its edges."""
    name, _, edges = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return name.strip(), [float(edge) for edge in edges.split(",")]
    raise InputError(f"--bands takes a name and its edges, as in age=25,60, not {text!r}.")


def _share_or_auto(text: str) -> float | str:
    """Read the value of --trim."""
    return text if text == "auto" else float(text)


def _split(text: str) -> list[str]:
    """Split text at commas. A name with a comma in it goes in double quotes, as in CSV."""
    fields = next(csv.reader([text.replace("\n", " ").replace("\r", " ")], skipinitialspace=True))
    return [field.strip() for field in fields]


def _names(_context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple:
    """Gather the names from every use of an option. Only --names may hold empty ones."""
    names = [name for text in given for name in _split(text)]
    if given and not any(names):
        raise click.BadParameter("no name is given.")
    return tuple(names if option.name == "names" else filter(None, names))


def _markers(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple:
    """Gather the markers of missing values from every use of --na.

    -99,9 is one number with a decimal comma: split, it would make every 9 a missing value.
    In age=?,-1 both markers belong to the column.
    """
    if not given:
        return ()
    from fairaa_dask.inputs.encoder import column_marker

    markers = []
    for text in given:
        column = ""
        for field in [text] if re.fullmatch(r"(([^,]+=)?-?\d+,\d+)?", text) else _split(text):
            if own := column_marker(field):
                column, field = f"{own[0]}=", own[1]
            markers.append(column + field)
    return tuple(markers)


def _orders(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[str]]:
    """Gather each column's words from every use of --ordinal."""
    orders: dict[str, list[str]] = {}
    for columns, equals, words in (text.partition("=") for text in given):
        if not (columns and equals):
            raise click.BadParameter("name the columns and their words, as in 'Q1=No,Maybe,Yes'.")
        orders |= dict.fromkeys(_split(columns), _split(words))
    return orders


def _kinds(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> str | dict[str, str]:
    """Gather the attributes' kinds. One without a name is that of all the others."""
    choice = click.Choice(["auto", "groups", "continuous"])
    pairs = (text.rpartition("=") for text in given)
    kinds = {name: choice.convert(kind, option, context) for name, _, kind in pairs}
    others = kinds.pop("", "auto")
    if not kinds or others == "auto":
        return kinds or others
    named = set(map(str.casefold, kinds))
    rest = [name for name in context.params.get("sensitive", ()) if name.casefold() not in named]
    return dict.fromkeys(rest, others) | kinds


def _separator(_context: click.Context, _option: click.Parameter, given: str | None) -> str | None:
    return given and _SEPARATORS.get(given.lower(), given)


def name_list(flag: str, description: str) -> Callable[[Command], Command]:
    """Make an option that takes names between commas, and may be repeated."""
    return click.option(flag, metavar="A,B,...", multiple=True, callback=_names, help=description)
