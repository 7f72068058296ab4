"""The summary that plots and reports draw on, made from the sample with no read of X."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from fairaa_dask.estimators import profile_groups as by_group
from fairaa_dask.estimators.mixtures import mixture_function
from fairaa_dask.estimators.preparation import Prepared
from fairaa_dask.estimators.profile_groups import BIN_ROWS, Division
from fairaa_dask.estimators.profile_plain import plain_fit
from fairaa_dask.fit.result import FitResult, Training
from fairaa_dask.io.profiles import Features, Plane, Profile, Split
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.landmarks import KernelSpace
from fairaa_dask.numerics.rows import Rows

_FEATURES, _ATTRIBUTES, _PERCENTILE_ROWS, _PLANE_VALUES = 256, 6, 8_000, 2**22


def summary_of(result: FitResult, bin_rows: int = BIN_ROWS) -> Profile | None:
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


def _summarise(result: FitResult, training: Training, bin_rows: int) -> Profile:
    prepared = training.prepared
    rows = replace(prepared.random, w=prepared.estimated_weights)
    with one_blas_thread():
        S, plain_S, plain = mixture_function(result.model)(rows), None, None
        if result.model.fairness.design.levels:
            plain_model, plain = plain_fit(result, training)
            plain_S = mixture_function(plain_model)(rows)
        plane, points = _plane(result, rows)

    splits = []
    for division, exact_means in _divisions(result, rows):
        mixing = by_group.mixing(S, rows.w, division, bin_rows)
        mixing.means[: len(exact_means)] = exact_means
        splits.append(
            Split(
                name=division.name,
                groups=division.groups,
                n_omitted=division.n_omitted,
                fitted=mixing,
                plain=None
                if plain_S is None
                else by_group.mixing(plain_S, rows.w, division, bin_rows),
                projection=by_group.binned(points, rows.w, division, bin_rows),
            )
        )
    features = _features(result.archetypes, prepared, rows)
    complete = len(rows) == prepared.n_weighted
    return Profile(len(rows), bool(complete), bin_rows, features, plane, tuple(splits), plain)


def _divisions(result: FitResult, rows: Rows) -> list[tuple[Division, np.ndarray]]:
    """Each attribute's groups, with the means of S that the fit knows over all rows."""

    def each_attribute() -> Iterator[tuple[Division, np.ndarray]]:
        first = colour = 0
        for attribute, z in zip(result.attributes[:_ATTRIBUTES], rows.z.T, strict=False):
            own = slice(first, first := first + attribute.levels)
            if attribute.groups:
                division = by_group.by_groups(attribute, z, result.group_shares[own], colour)
            else:
                division = by_group.by_thirds(attribute, z, rows.w, colour)
            colour += min(attribute.levels, by_group.MOST_GROUPS) or 3
            yield division, result.group_means[own][list(division.codes)]

    shown = [found for found in each_attribute() if found[0].groups]
    enough = len(rows) >= by_group.GROUP_ROWS
    return shown if shown and enough else [(by_group.undivided(len(rows)), result.usage[None])]


def _features(archetypes: np.ndarray, prepared: Prepared, rows: Rows) -> Features:
    columns = _most_telling(archetypes, prepared)
    some = by_group.thinned(len(rows), _PERCENTILE_ROWS)
    X, w = rows.X[np.ix_(some, columns)], rows.w[some]
    found = [_percentiles(archetypes[:, j], X[:, i], w) for i, j in enumerate(columns)]
    return Features(columns, np.round(np.reshape(found, (-1, len(archetypes))).T * 4) / 4)


def _most_telling(archetypes: np.ndarray, prepared: Prepared) -> np.ndarray:
    """Each archetype in turn names the feature in which it lies farthest from the mean."""
    moments, known = prepared.columns, np.flatnonzero(~np.isnan(archetypes[0]))
    distance = np.abs((archetypes - moments.mean) * reciprocal(np.sqrt(moments.variance)))[:, known]
    choices = [np.argsort(-row, kind="stable")[:_FEATURES].copy() for row in distance]
    in_turn = dict.fromkeys(np.transpose(choices).ravel().tolist())
    return known[list(in_turn)[:_FEATURES]]


def _percentiles(values: np.ndarray, column: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Tied rows count as half below, and a value between two rows is interpolated. Otherwise 0.01
    in a column of mostly zeros would rank near the top."""
    present = ~np.isnan(column)
    if not present.any():
        return np.full(len(values), 50.0)
    distinct, which = np.unique(column[present], return_inverse=True)
    mass = np.bincount(which, w[present])
    return 100 * np.interp(values, distinct, (np.cumsum(mass) - mass / 2) / mass.sum())


def _plane(result: FitResult, rows: Rows) -> tuple[Plane, np.ndarray]:
    """The features themselves if there are at most two, else the first principal components."""
    space = result.model.space
    inputs = space.inputs if isinstance(space, KernelSpace) else space
    if rows.X.shape[1] <= 2:
        widen = ((0, 0), (0, 2 - rows.X.shape[1]))
        points, archetypes = (
            np.pad(np.nan_to_num(inputs.filled(X)), widen) for X in (rows.X, result.archetypes)
        )
        return Plane(archetypes, None), points
    X = inputs.embed(rows.X)
    some = by_group.thinned(len(X), max(256, _PLANE_VALUES // X.shape[1]))
    axes = randomized_svd(X[some] * np.sqrt(rows.w[some, None]), 2, n_iter=4, random_state=0)[2]
    axes = np.pad(axes, ((0, 2 - len(axes)), (0, 0)))
    points, total = X @ axes.T, rows.w @ np.einsum("ij,ij->i", X, X)
    variance = rows.w @ points**2 / (total or 1.0)
    return Plane(inputs.embed(result.archetypes) @ axes.T, variance), points
