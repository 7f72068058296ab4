"""Lifting what release 0.1 stored, in formats 1 and 2, to today's form as it is opened.

No other module knows of an earlier format. A store is never changed, only the metadata that were
read from it. Each lift fills in what the release took for granted, so that a model keeps its
meaning where today's defaults differ. A figure that the release did not measure stays absent.

A change to what is stored raises `FORMAT_VERSION`, once that version is released, and adds a lift.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from fairaa_dask.errors import StoreError
from fairaa_dask.storage.locations import data_name

FORMAT_VERSION = 3
"""The format of the stores and the checkpoints that this release writes."""

Json = dict[str, Any]

_TABLE_AS_IT_STOOD: Json = {
    "infers": False,
    "ordinal": {},
    "no_data": {},
    "units": {},
    "as_is": [],
    "constant": [],
    "id_is_declared": True,
    "descriptions": {},
    "order": [],
}
"""How release 0.1 read a table: it guessed at no ID, code for a gap, unit or spelling."""

_PARAMETERS: Json = {
    **dict.fromkeys(("scale", "log", "na", "id", "use_rep", "n_components", "accommodate")),
    **dict.fromkeys(("categorical", "ordinal", "as_is")),
    "unseen": "error",
    "trim": 0.0,
    "archetypoids": False,
    "enclose": False,
    "archetypes": None,
    "keep_errors": False,
}
_FAIR_PARAMETERS: Json = {"equalize": "means", "max_leak": None}
"""The parameters that a result may lack, with the values that its fit had in effect."""

_WEIGHT_LOSS = 4.0
"""A weighted fit without its effective number of rows is taken to be worth one in so many."""

_CHECKPOINT_SETTINGS: Json = {
    "trim": 0.0,
    "whether trim is 'auto'": False,
    "accommodate": None,
    "bands": {},
    "equalize": "means",
    "max_leak": None,
    "archetypoids": False,
    "enclose": False,
    "whether archetypes are given": False,
}
"""The settings that a checkpoint's header may lack, with the values that its fit ran with."""

_CHECKPOINT_DEFAULTS: dict[str, tuple[Any, Any]] = {
    "trim": ("auto", 0.0),
    "equalize": ("auto", "means"),
    "scale": (None, "none"),
    "missing": (None, "error"),
    "infers": (None, False),
}
"""Today's default of each of these parameters, and the value that release 0.1 used in its place."""


def check_version(stored: Mapping[str, Any], what: object) -> None:
    """Raise unless this release can read a store with these attributes, or a checkpoint."""
    version = stored.get("format_version")
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise StoreError(
            f"{what} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade fairaa-dask."
        )


def lifted_store(attributes: Mapping[str, Any]) -> Json:
    """Return the root attributes of a data store, a result or any other store in today's form."""
    attrs = dict(attributes)
    if params := attrs.get("params"):
        attrs["params"] = _PARAMETERS | (_FAIR_PARAMETERS if "fairness" in params else {}) | params
    if attrs["format_version"] < 3:
        attrs = deepcopy(attrs)
        _lift_table(attrs.get("notes", attrs))
        if "model" in attrs:
            _lift_result(attrs)
        elif attrs["fairaa_kind"] == "mixtures":
            attrs["fair"] = True  # the release did not say, and an export must allow for it
            attrs["identity"] = {"model_id": "unknown"}
        if grid := attrs.get("grid"):
            grid.setdefault("sample_shape", [])
    return attrs


def lift_identity(attrs: Json, digest: Callable[[], str]) -> None:
    """Add to a result's attributes the identity that its arrays, with this `digest`, imply."""
    if "model" in attrs and attrs["format_version"] < 3:
        files = attrs["notes"].get("conversion", {}).get("files", ())
        attrs["identity"] = {"model_id": digest(), "data": data_name(files)}


def lift_sweep(figures: Any, groups_left_out: Callable[[str], str], meaning: str) -> None:
    """Add to a sweep's Dataset the groups outside each bound, which format 2 has in its models.

    `groups_left_out` gives them for the name of one model, and `meaning` describes the variable.
    """
    if "leak_bound" in figures and "leak_left_out" not in figures:
        models = figures["cell"]
        names = models.values.astype(object)
        names.flat = [groups_left_out(name) for name in names.flat]
        if any(names.flat):
            figures["leak_left_out"] = models.dims, names, {"long_name": meaning}


def lifted_header(header: Mapping[str, Any]) -> Json:
    """Return a checkpoint's header in today's form, with the settings that its fit ran with."""
    if header["format_version"] >= 3:
        return dict(header)
    settings, defaults = _CHECKPOINT_SETTINGS | header["settings"], dict(_CHECKPOINT_DEFAULTS)
    settings["the number of archetypes"] = settings.pop("n_archetypes (-k)")
    if "whether a table's gaps were kept" not in header["data"]:
        defaults["keep_gaps"] = None, False  # its checksums are of the table with its gaps filled
    note = "An older release began this checkpoint, so the fit keeps that release's defaults"
    ends_at_means = settings["fairness"] == "inf" and not settings["max_leak"]
    return {
        **header,
        "settings": settings,
        "defaults": defaults,
        "draws": _draws(header["seed"]) if settings["max_leak"] else None,
        "note": note + (" and ends at equal means." if ends_at_means else "."),
    }


def _lift_table(holder: Json) -> None:
    """Complete the way of reading a table, and the summary of its conversion, if there are any."""
    if table := holder.get("table"):
        table |= deepcopy(_TABLE_AS_IT_STOOD)
        del table["version"]
    if (conversion := holder.get("conversion")) and "rows_read" in conversion:
        holder["conversion"] = {"gaps_kept": False, "unseen": {}, "columns": []} | conversion


def _lift_result(attrs: Json) -> None:
    params, notes = attrs["params"], attrs["notes"]
    has_named_columns = "feature" in attrs["record"] and "grid" not in attrs
    if has_named_columns and not (params["standardize"] or params["scale"]):
        params["scale"] = "none"
    for attribute in attrs["attributes"]:
        attribute["edges"] = []
    if cells := attrs["model"].get("cells"):
        cells["draws"] = _draws(cells.pop("seed"))
    notes.get("profile", {}).pop("version", None)
    if leak := notes.get("leak"):
        leak["bands"] = {}
    notes["reference"] = _reference(attrs)


def _reference(attrs: Json) -> Json:
    """What new rows can be compared with, for a result that kept no distribution of its rows."""
    notes = attrs["notes"]
    no_bins: Json = {"edges": [], "below": []}
    weighted = notes.get("weights", {}).get("sample_weight") or notes.get("named", {}).get(
        "weights"
    )
    unknown = ["gaps"] * bool(attrs["n_filled"])
    unknown += ["segments"] * bool(weighted or not attrs["row_arrays"])  # its S has no weights
    lacking = ["how a column's values are spread about their mean", *(f"the {x}" for x in unknown)]
    lacking += ["a continuous attribute"] * any(not x["groups"] for x in attrs["attributes"])
    return {
        "rows": attrs["n_samples"] / (_WEIGHT_LOSS if weighted else 1.0),
        "is_complete": True,
        "columns": [],
        "values": [],
        "attributes": [no_bins] * len(attrs["attributes"]),
        "errors": no_bins,
        "unknown": unknown,
        "note": f"Not checked: {'; '.join(lacking)}. The release that stored this result kept too "
        "little for that, and the explained variance counts only if it is much worse. Fit the "
        "model again for every check.",
    }


def _draws(seed: int) -> Json:
    """The source of the rows' random numbers, which in release 0.1 was the seed itself."""
    return {"secret": seed, "verbatim_keys": True}
