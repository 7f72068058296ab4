"""The step of a fit that meets `max_leak`: from the model at ZS = 0 to one with cells.

It takes two reads. The first gathers the rows on which the tree is grown, and the second counts all
rows by cell and group. Splits are then undone until that count is within the budget. If gaps are
ignored, a third read sums the error.
"""

import warnings
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.result import Fitted
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.attributes.bands import band_labels, group_labels
from fairaa_dask.mixers.cells import CellMixer
from fairaa_dask.mixers.cells.budget import LeakBudget
from fairaa_dask.mixers.cells.counting import CellTotals, CountScan
from fairaa_dask.mixers.cells.gathering import GatherScan, Points
from fairaa_dask.mixers.sums import MixtureSumsScan
from fairaa_dask.numerics.design import Design, reciprocal
from fairaa_dask.numerics.mixing.grouping import Grouping, effective_sizes
from fairaa_dask.numerics.mixing.span import NearestMixtures, span_basis
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.tree.cuts import LEAST_ROWS
from fairaa_dask.numerics.tree.splits import SplitTree, best_accuracy
from fairaa_dask.passes.reader import Reader
from fairaa_dask.records.leak import Leak, LeftOutGroup
from fairaa_dask.settings import setting

_BYTES_BESIDE = 18
"""What a gathered row takes besides its coordinates: its group, its weight and its tie-breaker."""
_BLIND_ROWS = 200_000
"""The most rows for a blind tree, whose search sorts every cell about a hundred times."""


def bound_leaks(
    requests: Sequence[tuple[Fitted, float]], prepared: Prepared, reader: Reader
) -> list[Fitted]:
    """Give each model at ZS = 0 the cells that its `max_leak` allows. All share the two reads."""
    gathers = [_gather_scan(fitted.model, prepared) for fitted, _ in requests]
    gathered = reader.scan(gathers, "cells", "gathering rows for the cells")
    grown = [
        _grow(scan, gathered.pop(0).shuffled(prepared.sample.seed), max_leak)
        for scan, (_, max_leak) in zip(gathers, requests, strict=True)
    ]
    scans = [
        CountScan(fitted.model, cells, budget.counted)
        for (fitted, _), (cells, budget, _) in zip(requests, grown, strict=True)
    ]
    counts = reader.scan(scans, "cells", "counting the cells")
    bounded = [
        _finish(replace(fitted, reads=reader.reads), *tree, count, prepared)
        for (fitted, _), tree, count in zip(requests, grown, counts, strict=True)
    ]
    if not any(fitted.solution.sums.filled for fitted, _ in requests):
        return bounded
    # Sums by cell do not tell how much of a cell's error lies in gaps, which must not count.
    summing = [MixtureSumsScan(each.model, Design.without_attributes()) for each in bounded]
    scored = reader.scan(summing, "cells", "scoring")
    return [
        _with_rss(
            each, found.sums.rss(prepared.core.tss, each.model.A), prepared.core.tss, reader.reads
        )
        for each, found in zip(bounded, scored, strict=True)
    ]


def _with_rss(fitted: Fitted, rss: float, tss: float, reads: int) -> Fitted:
    """The fit with its error corrected, and with it the cost of its cells."""
    assert fitted.leak is not None
    leak = replace(fitted.leak, cost=fitted.leak.cost + (rss - fitted.rss) / tss)
    return replace(fitted, rss=rss, leak=leak, reads=reads)


def _gather_scan(model: Model, prepared: Prepared) -> GatherScan:
    """The scan for as many rows as the bytes allow. Only the largest groups are thinned."""
    assert prepared.mixer.grouping is not None
    assert prepared.mixer.group_sizes is not None
    assert prepared.mixer.draws is not None
    basis, rows = span_basis(model.A), prepared.mixer.group_sizes[1]
    basis *= np.linalg.norm(basis[-1:])  # the longest axis has the shortest row
    room = max(setting("cell-bytes") / (4 * len(basis) + _BYTES_BESIDE), 2 * len(rows))
    room = min(room, _BLIND_ROWS) if model.fairness.predictor else room
    most = rows.max()
    if rows.sum() > room:
        most = scipy.optimize.brentq(lambda cap: np.minimum(rows, cap).sum() - room, 0, most)
    probabilities = np.minimum(1.0, most / np.maximum(rows, 1))
    return GatherScan(
        model,
        basis,
        prepared.mixer.grouping,
        probabilities,
        prepared.sample.seed,
        prepared.mixer.draws,
    )


def _grow(scan: GatherScan, points: Points, max_leak: float) -> tuple[CellMixer, LeakBudget, bool]:
    """The cells without their mixtures, their budget, and whether budget or rows ended them."""
    people = np.arange(len(points.w)) if scan.draws.verbatim_keys else points.draws
    sizes = effective_sizes(points.groups, points.w, people, scan.grouping.n_groups)
    budget = LeakBudget.of(max_leak, sizes, blind=scan.model.fairness.predictor is not None)
    cells, limited = CellMixer.fit(scan, points, budget)
    return cells, budget, limited


def _finish(
    fitted: Fitted,
    cells: CellMixer,
    budget: LeakBudget,
    limited: bool,
    counts: CellTotals,
    prepared: Prepared,
) -> Fitted:
    """Undo the splits that the count does not allow, and give each cell its mixture."""
    model, grown, A = fitted.model, cells.tree, fitted.model.A
    splits = _allowed_splits(grown, counts.sizes[:, budget.counted, 0], budget.allowed)
    _check_cells(splits + 1, len(A), budget, limited=limited or splits < grown.n_leaves - 1)

    weights, rows, kept = np.moveaxis(grown.merged(counts.sizes, splits), -1, 0)
    products, totals = grown.merged(counts.products, splits), kept.sum(axis=1)
    S = NearestMixtures(A, model.ridge)(products * reciprocal(totals)[:, None]).copy()
    P, G = (S.T * totals) @ S, A @ A.T
    rss = max(0.0, prepared.core.tss + float(np.vdot(P, G) - 2 * np.vdot(S, products)))
    cells = replace(cells, seen=rows.any(axis=0), tree=grown.first(splits), mixtures=S)

    shares = weights[:, budget.counted].sum(axis=1) / weights[:, budget.counted].sum()
    fineness = min(np.sqrt(shares).sum(), budget.fineness)
    bound = best_accuracy(weights[:, budget.counted])
    expected = budget.expected_leak(fineness) if splits else 0.0
    if budget.blind:  # a blind tree spends a part of the budget on unequal shares
        expected = min(budget.allowed, expected + bound - 0.5)
    leak = Leak(
        max_leak=budget.allowed,
        expected=0.5 + expected,
        bound=bound,
        bound_by_rows=best_accuracy(rows[:, budget.counted]),
        n_cells=splits + 1,
        cost=(rss - fitted.rss) / (prepared.core.tss or np.inf),
        attributes=tuple(each.name for each in prepared.source.attributes),
        banded=tuple(each.name for each in prepared.source.attributes if not each.groups),
        bands={x.name: tuple(band_labels(x.edges)) for x in prepared.source.attributes if x.edges},
        left_out=tuple(
            LeftOutGroup(
                _group_name(cells.grouping, prepared.source.attributes, group),
                int(rows[:, group].sum()),
                best_accuracy(weights[:, [group, budget.sizes.argmax()]]),
                _explained_variance(counts.left_out, group, S[grown.ancestors(splits)], G),
            )
            for group in np.flatnonzero(cells.seen & ~budget.counted).tolist()
        ),
    )
    if leak.left_out:
        warnings.warn(leak.warning(), DataWarning, stacklevel=2)
    by_cell = _attribute_sums(cells.grouping, kept, grown.merged(counts.values, splits))
    sums = replace(fitted.solution.sums, P=P, group_sums=by_cell.T @ S)
    solution = replace(fitted.solution, sums=sums)
    return Fitted(replace(model, mixer=cells), solution, rss, fitted.reads, leak)


def _allowed_splits(tree: SplitTree, weights: np.ndarray, max_leak: float) -> int:
    """The most splits at which `weights`, of shape (cells, groups), leak no more than allowed.

    Merging two cells never helps a classifier, so the leak rises with the number of splits.
    """

    def leaks(splits: int) -> bool:
        return best_accuracy(tree.merged(weights, splits)) > 0.5 + max_leak

    return bisect_left(range(tree.n_leaves), True, lo=1, key=leaks) - 1


def _check_cells(n_cells: int, K: int, budget: LeakBudget, *, limited: bool) -> None:
    """Warn of fewer cells than archetypes, and refuse a single one, unless the data ask no more."""
    if n_cells >= K or not limited:
        return
    needed = budget.needed_for(K)
    if needed is None or budget.sizes.sum() < 2 * LEAST_ROWS * K:
        advice = f"No budget would allow {K} cells: use more rows, or fewer groups or archetypes."
    else:
        advice = f"`max_leak={needed:g}` would allow {K} cells."
    cause = (
        f"With {round(budget.sizes[budget.counted].min()):,} rows in the smallest group that "
        f"counts, `max_leak={budget.allowed:g}` allows"
    )
    if n_cells == 1:
        raise InputError(f"{cause} no split, so all rows would get the same mixture. {advice}")
    warnings.warn(
        f"{cause} only {n_cells} cells, fewer than the {K} archetypes. {advice}",
        DataWarning,
        stacklevel=2,
    )


def _group_name(grouping: Grouping, attributes: Sequence[Attribute], group: int) -> str:
    """The name of one crossing, such as "Female × age under 25"."""
    codes = zip(attributes, np.unravel_index(group, grouping.levels), strict=True)
    return " × ".join(
        group_labels(each)[code] if each.groups or each.edges else f"{each.name} band {code + 1}"
        for each, code in codes
    )


def _explained_variance(left_out: np.ndarray, group: int, S: np.ndarray, G: np.ndarray) -> float:
    """That of one group in `CellTotals.left_out`. S, (cells, K), is by grown cell."""
    own = left_out[left_out[:, 1] == group]
    s, w, lengths, products = S[own[:, 0].astype(int)], own[:, 2], own[:, 3], own[:, 4:]
    return float(w @ (s * (2 * products - s @ G)).sum(axis=1) / (w @ lengths or np.inf))


def _attribute_sums(grouping: Grouping, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Σ w_i e_i in each cell, (cells, m), from its groups' weights and its sums of `values`."""
    parts = zip(grouping.cuts, grouping.by_attribute(weights), values.T, strict=True)
    columns = [sums if len(cuts) else by_group for cuts, by_group, sums in parts]
    stand_in = [weights.sum(axis=1)] * all(len(cuts) for cuts in grouping.cuts)
    return np.column_stack(columns + stand_in)
