"""The summary that plots and reports draw on, made from the sample with no read of X.

A result stores every row's S, so a figure that came from one row would give that row's group away.
Every stored figure by group is a rounded mean of several rows, and small groups are pooled.
"""

from dataclasses import replace

import numpy as np

from fairaa_dask.fit.descriptions.members import described_by_members, leading_members
from fairaa_dask.fit.divisions import Division, divisions, most_telling, undivided
from fairaa_dask.fit.placement import Placement, placement_of
from fairaa_dask.fit.result import FitResult, Training
from fairaa_dask.mixers import mixture_function
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.model import Fairness, Model
from fairaa_dask.numerics.moments import Moments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.wide.subspace import leading_svd
from fairaa_dask.passes.s_update import SUpdate, SUpdateScan
from fairaa_dask.progress import Progress
from fairaa_dask.records.summary import (
    QUANTILES,
    Bins,
    Features,
    Mixing,
    PlainFit,
    Plane,
    Split,
    Summary,
    corners,
)
from fairaa_dask.solvers.alternation import step_cost
from fairaa_dask.solvers.archetypoids import plain_on_sample
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts import best_start, matching_order

BIN_ROWS = 5
"""The fewest rows behind a stored dot, so that none can be matched with one row of S."""
_BINS = 1600
"""The dots of one picture, which are shared out by the groups' sizes."""
_GROUP_BINS = 60
"""The dots that even a small group gets, to show its shape."""
_STEPS = 256
"""Stored positions are rounded to this many steps: finer than a picture shows, coarser than S."""
_PERCENTILE_ROWS = 8_000
"""Enough rows for percentiles to about one point."""
_PLANE_VALUES, _PLANE_ROWS = 2**22, 128
"""The principal components are found from so many values, but from at least so many rows."""
_PLAIN_STARTS = 4
_PLAIN_TOL = 1e-3
"""The plain fit serves only to compare with, so it gets few starts and a loose tolerance."""
_CHEAP_STEP = 0.004
"""The cost of a step, in seconds, above which it gets no fresh starts at all."""


def summary_of(result: FitResult, bin_rows: int = BIN_ROWS) -> Summary | None:
    """The summary for plots and reports: made from the sample, or else the one that was stored.

    By default it is free of any one row's attribute. With `bin_rows` of 1 the bins are the
    sample's own rows, which must not be stored. The first summary of a fair model also fits a
    plain one on the sample, to compare it with.
    """
    if (training := result.training) is None:
        return result.summary
    if bin_rows not in training.summaries:
        training.summaries[bin_rows] = _summarise(result, training, bin_rows)
    return training.summaries[bin_rows]


def _summarise(result: FitResult, training: Training, bin_rows: int) -> Summary:
    """Make the summary from the training sample, with at least `bin_rows` rows in a bin."""
    prepared = training.prepared
    rows = prepared.sample.weighted
    with one_blas_thread():
        S, plain_S, plain = mixture_function(result.model)(rows), None, None
        if result.model.fairness.design.levels:
            plain_model, plain = plain_fit(result, training)
            plain_S = mixture_function(plain_model)(rows)
        plane, points = _plane(result, SUpdate(result.model).completed(rows))

    splits = []
    for division, exact_means in _divisions(result, rows):
        fitted = mixing(S, rows.w, division, bin_rows)
        fitted.means[: len(exact_means)] = exact_means
        splits.append(
            Split(
                name=division.name,
                groups=division.groups,
                n_omitted=division.n_omitted,
                fitted=fitted,
                plain=None if plain_S is None else mixing(plain_S, rows.w, division, bin_rows),
                projection=_binned(points, rows.w, division, bin_rows),
            )
        )
    features = _features(result.archetypes_as_read, prepared.moments.columns, rows)
    complete = bool(len(rows) == prepared.moments.n_weighted)
    named = described_by_members(result) or result.spec.core.archetypoids
    members = leading_members(result) if named else ()
    return Summary(len(rows), complete, bin_rows, features, plane, tuple(splits), plain, members)


def _divisions(result: FitResult, rows: Rows) -> list[tuple[Division, np.ndarray]]:
    """Each attribute's groups, with the means of S that the fit knows over all rows."""

    firsts = np.cumsum([0, *(each.levels for each in result.attributes)])
    shown = [
        (each, result.group_means[firsts[each.column] :][list(each.codes)])
        for each in divisions(result.attributes, result.group_shares, rows)
    ]
    return shown or [(undivided(len(rows)), result.usage[None])]


def _features(archetypes: np.ndarray, moments: Moments, rows: Rows) -> Features:
    """The features that tell the archetypes, of shape (K, d), apart, with their percentiles."""
    columns = most_telling(archetypes, moments)
    some = _thinned(len(rows), _PERCENTILE_ROWS)
    X, w = rows.X[np.ix_(some, columns)], rows.w[some]
    found = [_percentiles(archetypes[:, j], X[:, i], w) for i, j in enumerate(columns)]
    return Features(columns, np.round(np.reshape(found, (-1, len(archetypes))).T * 4) / 4)


def _percentiles(values: np.ndarray, column: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The weighted percentile, of shape (K,), of each archetype's value within `column`.

    Tied rows count as half below, and a value between two rows is interpolated. Otherwise 0.01 in a
    column of mostly zeros would rank near the top.
    """
    present = ~np.isnan(column)
    if not present.any():
        return np.full(len(values), 50.0)
    distinct, which = np.unique(column[present], return_inverse=True)
    mass = np.bincount(which, w[present])
    return 100 * np.interp(values, distinct, (np.cumsum(mass) - mass / 2) / mass.sum())


def _plane(result: FitResult, rows: Rows) -> tuple[Plane, np.ndarray]:
    """The plane in which the data are drawn, and the rows in it, of shape (rows, 2).

    It is the features themselves if there are at most two, else the first principal components.
    """
    inputs = result.model.feature_map.linear
    if rows.X.shape[1] <= 2:
        widen = ((0, 0), (0, 2 - rows.X.shape[1]))
        points, archetypes = (
            np.pad(np.nan_to_num(inputs.filled(X)), widen)
            for X in (rows.X, result.archetypes_as_read)
        )
        return Plane(archetypes, None), points
    some = rows[_thinned(len(rows), max(_PLANE_ROWS, _PLANE_VALUES // rows.X.shape[1]))]
    weighted = inputs.embed(some.X)
    weighted *= np.sqrt(some.w[:, None])
    X, axes = inputs.lazy(rows.X), leading_svd(weighted, 2, steps=4)[1]
    axes = np.pad(axes, ((0, 2 - len(axes)), (0, 0)))
    points, total = X @ axes.T, rows.w @ X.squared_lengths()
    variance = rows.w @ points**2 / (total or 1.0)
    return Plane(inputs.embed(result.archetypes_as_read) @ axes.T, variance), points


def plain_fit(result: FitResult, training: Training) -> tuple[Model, PlainFit]:
    """The plain model, each archetype numbered as its nearest fair one, and its figures."""
    if training.plain is None:
        Progress(result.reading.verbose).say(
            f"Fitting a plain model with K = {len(result.archetypes)} on the sample, to compare."
        )
        training.plain = _fit_plain(result, training.problem)
    return training.plain


def _fit_plain(result: FitResult, problem: Problem) -> tuple[Model, PlainFit]:
    """Fit a plain model on the sample, and estimate its figures over all rows."""
    base, fair = problem.base, result.model
    sample = Sample.of(base, base.rows.none(), Fairness.none())
    rows = replace(base.rows, w=sample.w)

    def measured(model: Model) -> tuple[float, float]:
        sums = SUpdateScan(model, base.observed).over(rows).sums
        observed = base.observed.centred_on(base.observed.complete(rows.z), rows.w)
        return sums.rss(sample.tss, model.A), observed.gap(sums.group_sums)

    # Starting from the fair archetypes finds the fit that is most alike. Fresh starts guard
    # against its being a poor local minimum, which would make fairness look cheap.
    plain = replace(problem, fairness=Fairness.none(), lam=np.inf, tol=_PLAIN_TOL)
    attempts = [replace(plain, init=fair.A)]
    if step_cost(sample, problem.K) < _CHEAP_STEP and result.spec.core.has_members:
        attempts.append(replace(plain, init="auto", n_init=_PLAIN_STARTS))
    if result.spec.core.archetypoids:  # else the cost of real rows would be fairness's
        models = [plain_on_sample(attempts[-1], sample, fair.A)]
    else:
        models = [_solved(attempt, sample, placement_of(result.spec.core)) for attempt in attempts]
    models = [_in_order_of(fair.A, model) for model in models]
    (rss, gap), model = min(zip(map(measured, models), models, strict=True), key=lambda x: x[0])

    # Both errors are taken on the same rows, so most of the sample's own noise cancels.
    cost = max(0.0, max(0.0, measured(fair)[0] - rss) / sample.tss + result.mixer_cost)
    return model, PlainFit(min(1.0, result.outcome.explained_variance_ratio + cost), gap)


def _solved(problem: Problem, sample: Sample, placement: Placement) -> Model:
    """The best plain model on the sample."""
    found, ridge = best_start(problem, sample)
    A = placement.moved(problem, sample, found.A)
    return Model(problem.base.feature_map, problem.fairness, A, found.U, ridge)


def _in_order_of(like: np.ndarray, plain: Model) -> Model:
    """The plain model, with its archetypes in the order of the nearest of `like`, (K, d)."""
    order = matching_order(like, plain.A)
    return replace(plain, A=plain.A[order])


def mixing(S: np.ndarray, w: np.ndarray, division: Division, bin_rows: int) -> Mixing:
    """The picture, the means and the quantiles of S, of shape (rows, K), for each group."""
    means = [np.average(S[rows], axis=0, weights=w[rows]) for rows in division.members]
    quantiles = [_quantiles(S[rows], w[rows], bin_rows) for rows in division.members]
    return Mixing(
        simplex=_binned(S @ corners(S.shape[1]), w, division, bin_rows),
        means=_rounded(np.array(means), 1 / 1024),
        quantiles=_rounded(np.array(quantiles), 1 / _STEPS),
    )


def _binned(points: np.ndarray, w: np.ndarray, division: Division, bin_rows: int) -> Bins:
    """Each group's `points`, of shape (rows, 2), as bins of at least `bin_rows` rows."""
    centres, weights, groups = [], [], []
    for number, (group, rows) in enumerate(zip(division.groups, division.members, strict=True)):
        rows = rows[_thinned(len(rows), bin_rows * max(_GROUP_BINS, int(_BINS * group.share)))]
        firsts = np.arange(len(rows))
        if bin_rows > 1:
            rows, firsts = _equal_bins(points, rows, bin_rows)
        mass, counts = np.add.reduceat(w[rows], firsts), np.diff(firsts, append=len(rows))
        centres.append(np.add.reduceat(points[rows], firsts) / counts[:, None])
        weights += list(mass / mass.mean())
        groups += [number] * len(firsts)
    found = np.vstack(centres)
    if bin_rows > 1:
        # The range of the middle rows sets the step, so that one far row cannot blur the rest.
        extent = np.ptp(np.quantile(points, [0.02, 0.98], axis=0), axis=0)
        extent = np.where(extent > 0, extent, np.ptp(points, axis=0))
        found = _rounded(found, 2 ** np.floor(np.log2(np.where(extent > 0, extent, 1.0))) / _STEPS)
    return Bins(found, _rounded(np.array(weights), 1 / 8), np.array(groups))


def _thinned(count: int, most: int) -> np.ndarray:
    """At most `most` positions out of `count`, always the same ones."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _equal_bins(points: np.ndarray, rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Halve the rows along their longer side for as long as each half keeps `size` of them.

    Return the rows bin after bin, and where each bin begins.
    """
    firsts = np.zeros(1, np.intp)
    while ((lengths := np.diff(firsts, append=len(rows))) >= 2 * size).any():
        own, bins = points[rows], np.repeat(np.arange(len(firsts)), lengths)
        sides = np.maximum.reduceat(own, firsts) - np.minimum.reduceat(own, firsts)
        rows = rows[np.lexsort((own[np.arange(len(rows)), sides.argmax(axis=1)[bins]], bins))]
        counts = lengths // size
        firsts = np.union1d(firsts, firsts + lengths * (counts // 2) // counts)
    return rows, firsts


def _quantiles(S: np.ndarray, w: np.ndarray, window: int) -> np.ndarray:
    """For each column of S and each quantile, the mean of the `window` rows nearest in rank."""
    order, window = S.argsort(axis=0), min(window, len(S))
    reached = np.cumsum(w[order], axis=0) / w.sum()
    ranks = np.array([(reached < quantile).sum(axis=0) for quantile in QUANTILES])
    first = np.clip(ranks - window // 2, 0, len(S) - window)
    ranked = np.take_along_axis(S, order, axis=0)
    return np.mean([np.take_along_axis(ranked, first + i, 0) for i in range(window)], axis=0).T


def _rounded(values: np.ndarray, step: float | np.ndarray) -> np.ndarray:
    return np.round(values / step) * step
