"""What `fairaa sweep` says about its cells, in words or as JSON."""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.cli.printing import say
from fairaa_dask.evaluation.table import Sweep, results_of
from fairaa_dask.io import records
from fairaa_dask.io.sweeps import CELLS


def show(sweep: Sweep, out: str, *, as_json: bool) -> None:
    if as_json:
        say(records.as_json({**facts(sweep), "out": out}), out)
        return
    example = sweep["cell"].sel(k=sweep.elbow or sweep["k"].values[-1]).values[-1]
    cell = f"{out.rstrip('/')}/{CELLS}/{example}"
    ending = f"Wrote {out}. fairaa transform takes any cell's model, such as {cell}."
    say("\n".join([*lines(sweep), "", ending]), out)


def facts(sweep: Sweep) -> dict[str, Any]:
    """The attributes, the variables that do not vary by cell, and a record for each cell."""
    varying = [name for name, variable in sweep.data_vars.items() if "k" in variable.dims]
    found = {**sweep.attrs, "elbow": sweep.elbow}
    found |= {
        str(name): each.values for name, each in sweep.variables.items() if name not in varying
    }
    found["elbow_k"] = [None if np.isnan(k) else int(k) for k in found["elbow_k"]]
    found.pop("archetype", None)
    found["conversion"] = next(iter(results_of(sweep).values())).provenance.conversion
    found["cells"] = [
        {name: cell[name].values for name in ("k", sweep.strength, *varying)}
        for cell in _cells(sweep)
    ]
    return found


def lines(sweep: Sweep) -> list[str]:
    attrs = sweep.attrs
    title = (
        f"{attrs['estimator']}: {sweep['cell'].size} models of {attrs['n_samples']:,} rows; "
        f"reads of X: {attrs['n_passes']}"
    )
    rows = [_row(cell, sweep.strength) for cell in _cells(sweep)]
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    table = [
        "  " + "  ".join(row[name].ljust(width) for name, width in widths.items()).rstrip()
        for row in ({name: name for name in widths}, *rows)
    ]
    return [title, "", *table, "", *_legend(sweep), *_elbows(sweep)]


def _cells(sweep: Sweep) -> list[xr.Dataset]:
    pairs = itertools.product(sweep[sweep.strength].values, sweep["k"].values)
    cells = [sweep.sel({"k": k, sweep.strength: value}) for value, k in pairs]
    return [cell.isel(archetype=slice(int(cell["k"])), missing_dims="ignore") for cell in cells]


def _row(cell: xr.Dataset, strength: str) -> dict[str, str]:
    fair = "group_gap" in cell
    row = {strength: f"{cell[strength].item():g}"} if fair else {}
    row["K"] = str(cell["k"].item())
    row["explained"] = f"{cell['explained_variance_ratio'].item():.2%}"
    if fair:
        row["gap"] = f"{cell['group_gap'].item():.2g}"
    if "movement" in cell:
        row["movement"] = f"{cell['movement'].max().item():.2f}"
    row["converged"] = "yes" if cell["converged"] else "no"
    if "verdict" in cell:
        row |= {probe: _scores(cell[f"{probe}_score"]) for probe in ("linear", "trees")}
        row["audit"] = "; ".join(cell["verdict"].values)
    return row


def _scores(scores: xr.DataArray) -> str:
    return " ".join("-" if np.isnan(value) else f"{value:.2f}" for value in scores.values.ravel())


def _legend(sweep: Sweep) -> list[str]:
    text = []
    if "group_gap" not in sweep:
        text.append("No --sensitive was given, so these are plain models: nothing is hidden.")
    if "movement" in sweep:
        text += [
            f"movement: how far the least stable archetype moves in {sweep.attrs['n_resamples']} "
            "refits on resampled rows, where 1 is",
            "  the rows' typical distance from their mean. It is measured on the sample.",
        ]
    for u in range(sweep.sizes.get("attribute", 0)):
        one = sweep.isel(attribute=u)
        text.append(
            f"linear, trees: held-out {one['measure'].item()} for {one['attribute'].item()!r} from "
            f"S. Chance is {_scores(one['chance'])}; X gives {_scores(one['linear_score_X'])} and "
            f"{_scores(one['trees_score_X'])}."
        )
    return [*text, ""]


def _elbows(sweep: Sweep) -> list[str]:
    if sweep.sizes["k"] < 3:
        return ["No elbow: finding one takes at least three values of K."]
    values, text = sweep[sweep.strength].values, []
    for value, k in zip(values, sweep["elbow_k"].values, strict=True):
        where = f" at {sweep.strength} = {value:g}" if len(values) > 1 else ""
        text.append(
            f"The error curve{where} has no elbow in this range of K."
            if np.isnan(k)
            else f"The elbow{where} is at K = {k:.0f}."
        )
    return text
