"""`fairaa sweep` ends by printing this summary, in words or as JSON."""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.cli.printing import say
from fairaa_dask.evaluation.table import Sweep, results_of
from fairaa_dask.records.audit import INCONCLUSIVE, Verdict, scored_below_chance, wrapped
from fairaa_dask.storage import codec
from fairaa_dask.storage.format import CELLS


def show_sweep(sweep: Sweep, out: str, *, as_json: bool) -> None:
    """Print the summary of a sweep that is saved at `out`."""
    if as_json:
        say(codec.as_json({**sweep_facts(sweep), "out": out}), out)
        return
    example = sweep["cell"].sel(k=sweep.suggested_k or sweep["k"].values[-1]).values[-1]
    cell = f"{out.rstrip('/')}/{CELLS}/{example}"
    ending = f"Wrote {out}. fairaa transform takes any cell's model, such as {cell}."
    say("\n".join([*sweep_lines(sweep), "", ending]), out)


def sweep_facts(sweep: Sweep) -> dict[str, Any]:
    """Return a sweep's JSON summary: what all cells share, and a record for each cell."""
    varying = [name for name, variable in sweep.data_vars.items() if "k" in variable.dims]
    found = {**sweep.attrs, "elbow": sweep.elbow}
    found |= {"suggested_k": sweep.suggested_k, "reason": sweep.reason}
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


def sweep_lines(sweep: Sweep) -> list[str]:
    """Return a sweep's summary in words: a table of cells, its legend and the elbows."""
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
    """Select each cell of a sweep, with K varying fastest."""
    pairs = itertools.product(sweep[sweep.strength].values, sweep["k"].values)
    cells = [sweep.sel({"k": k, sweep.strength: value}) for value, k in pairs]
    return [cell.isel(archetype=slice(int(cell["k"])), missing_dims="ignore") for cell in cells]


def _row(cell: xr.Dataset, strength: str) -> dict[str, str]:
    """Format one cell's figures, by the heading of their column."""
    fair = "group_gap" in cell
    row = {strength: f"{cell[strength].item():g}"} if fair else {}
    row["K"] = str(cell["k"].item())
    row["explained"] = f"{cell['explained_variance_ratio'].item():.2%}"
    if fair:
        row["gap"] = f"{cell['group_gap'].item():.2g}"
    if "leak_expected" in cell:
        row["expected"] = f"{cell['leak_expected'].item():.3f}"
        row["counted"] = f"{cell['leak_bound'].item():.3f}"
        row["cells"] = f"{cell['n_cells'].item():,}"
    if "movement" in cell:
        row["movement"] = f"{cell['movement'].max().item():.2f}"
    row["converged"] = "yes" if cell["converged"] else "no"
    if "verdict" in cell:
        row |= {kind: _scores(cell[f"{kind}_score"]) for kind in ("linear", "trees")}
        found = zip(map(Verdict, cell["verdict"].values), scored_below_chance(cell), strict=True)
        row["audit"] = "; ".join(
            INCONCLUSIVE if below and verdict is Verdict.NO_LEAK else verdict.words
            for verdict, below in found
        )
    return row


def _scores(scores: xr.DataArray) -> str:
    return " ".join("-" if np.isnan(value) else f"{value:.2f}" for value in scores.values.ravel())


def _legend(sweep: Sweep) -> list[str]:
    """Explain the columns of a sweep's table."""
    text = []
    if "group_gap" not in sweep:
        text.append("No --sensitive was given, so these are plain models.")
    if "leak_expected" in sweep:
        text += wrapped(
            "expected: the best possible classifier's balanced accuracy on new rows. Quote this. "
            "counted: the same on the fitted rows. cells: the number of distinct mixtures. "
            "The audit uses the fitted rows, where a score below chance is usual and is no extra "
            "safety."
        )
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
    """Say where the error curve of each strength has its elbow."""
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
