"""`bootstrap` refits a model on random halves of its rows, for intervals around the archetypes.

Archetypes are extremes, which move outwards as more rows are seen. So the intervals are for their
mean over samples of the present size. A half differs from the whole about as much as the whole
differs from that mean. Resamples with replacement keep most extreme rows, and vary too little.
"""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real

import numpy as np
import pandas as pd
import xarray as xr

from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import Archetypes, result_of, set_result
from fairaa_dask.fit.labelling import labelled_intervals
from fairaa_dask.fit.options import Spec
from fairaa_dask.fit.placement import placement_of
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.encoder import unlogged
from fairaa_dask.interpretation.time_blocks import TimeBlocks
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.progress import Progress
from fairaa_dask.records.intervals import Intervals
from fairaa_dask.solvers.alternation import Alternation, Iterate
from fairaa_dask.solvers.pool import SampleBasis
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts import best_start, matching_order

_FRESH_STARTS = 2
"""These compete with the fitted archetypes in each refit, since other rows may favour another
local minimum. Without them, 90% intervals held as little as 76% on clustered data."""
_NATURAL_LIMITS = (0.0, 1.0, 100.0)
"""A column that never passes one of these, as a share or a percentage does not, ends there."""
_ROWS_AT_A_LIMIT = 3
"""A column also ends at a least or greatest value that so many rows share, as a scale does."""
_RESAMPLES = (20, 1_000)
"""With fewer refits a 90% quantile is mostly chance. More would only take longer."""
_MOST_VALUES = 2**28
"""The refits' archetypes are held as float32, and may fill 1 GiB."""
_REFIT_TOL = 1e-3
"""A refit stops at a hundredth of this relative gain, which is far below what chance moves."""
_STREAM = 0xB007
"""Joined to the seed, this makes the resamples independent of the fit's own draws."""


def bootstrap(
    model: Archetypes,
    n_resamples: int = 100,
    *,
    level: float = 0.9,
    block_length: int | None = None,
) -> xr.Dataset:
    """Find an interval for each of the archetypes' values, in the data's own units.

    An interval is for the value's mean over samples of this size. The model is refitted on random
    halves of the rows that the fit kept in memory, so X is not read. Rows with times, in an index,
    an ID or a coordinate, are drawn in blocks. The result is also kept as `model.intervals_`,
    `save` stores it, and `plot.profiles` draws it.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        An estimator that was fitted in this process. A loaded one has no rows to resample.
    n_resamples : int, default 100
        The number of refits, from 20 to 1,000.
    level : float, default 0.9
        How often an interval should hold that mean.
    block_length : int, optional
        The consecutive times in a block. By default it follows from their autocorrelation. If it
        is given for rows without times, their order is taken for that of time.

    Returns
    -------
    intervals : xarray.Dataset
        `lower` and `upper` are labelled as `archetype_maps_` is. If that is a Dataset, they are
        `lower_NAME` and `upper_NAME` for each variable. `attrs["note"]` says what was resampled.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, bootstrap
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 400)
    >>> bootstrap(AA(3, random_state=0).fit(X), 20)["lower"].shape
    (3, 3)
    """
    result = with_intervals(result_of(model), n_resamples, level, block_length)
    set_result(model, result)
    intervals = labelled_intervals(result)
    assert intervals is not None
    return intervals


def check_bootstrap(spec: Spec, n_resamples: int, level: float = 0.9) -> None:
    """Raise unless a fit of this kind can have such intervals."""
    least, most = _RESAMPLES
    if not isinstance(n_resamples, Integral) or not least <= n_resamples <= most:
        raise InputError(f"The bootstrap takes {least} to {most:,} resamples, not {n_resamples!r}.")
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"`level` must lie between 0 and 1, such as 0.9, not {level!r}.")
    if spec.core.archetypoids:
        raise InputError("Archetypoids are real rows, whose values have no bootstrap interval.")
    if spec.core.archetypes:
        raise InputError("Archetypes that were given have no bootstrap interval.")


def with_intervals(
    result: FitResult, n_resamples: int, level: float = 0.9, block_length: int | None = None
) -> FitResult:
    """Return the result with intervals that are centred on its archetypes, as they were fitted."""
    check_bootstrap(result.spec, n_resamples, level)
    if block_length is not None and not (isinstance(block_length, Integral) and block_length > 0):
        raise InputError(f"`block_length` must be a whole number above 0, not {block_length!r}.")
    if result.training is None:
        raise InputError(
            "A loaded or unpickled model holds no rows to resample. Call bootstrap after fit and "
            "before save."
        )
    A, problem = result.archetypes_as_read, result.training.problem
    if n_resamples * A.size > _MOST_VALUES:
        raise InputError(
            f"Archetypes of {A.size:,} values allow at most {_MOST_VALUES // A.size} resamples."
        )
    problem = replace(problem, init=result.model.A, tol=max(problem.tol, _REFIT_TOL))
    rng = np.random.default_rng([problem.seed, _STREAM])
    changes = np.empty((n_resamples, *A.shape), np.float32)
    with one_blas_thread(), Progress(result.reading.verbose).read("judge", "bootstrapping"):
        sample = problem.sample()
        blocks, n = TimeBlocks.of(result, sample, block_length), len(sample.X)
        # A sample lacks some of the data's extreme rows, which is no chance of the halves'.
        whole = A if problem.base.complete else _refit(result, [problem], sample, np.arange(n))
        for change in changes:
            half = _half(sample.strata, blocks.draws(rng) if blocks else rng.random(n))
            fresh = replace(
                problem, init="auto", n_init=_FRESH_STARTS, seed=int(rng.integers(2**31))
            )
            starts = (
                [problem] if isinstance(result.spec.core.init, np.ndarray) else [problem, fresh]
            )
            change[:] = np.abs(_refit(result, starts, sample, half) - whole)
    reach = np.quantile(changes, level, axis=0, overwrite_input=True, method="weibull")
    least, most = _possible_values(unlogged(problem.base.rows.X, result.log), result.archetypes)
    intervals = Intervals(
        lower=np.maximum(unlogged(A - reach, result.log), least),
        upper=np.minimum(unlogged(A + reach, result.log), most),
        level=float(level),
        n_resamples=int(n_resamples),
        resample_rows=n // 2,
        source_rows=n,
        whole=problem.base.complete,
        block_length=int(blocks.length) if blocks else 0,
    )
    return replace(result, intervals=intervals)


def _half(groups: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return the positions of the half of each group with the lowest draws. Both are (rows,)."""
    return np.flatnonzero(draws <= pd.Series(draws).groupby(groups).transform("median").to_numpy())


def _refit(
    result: FitResult, starts: Sequence[Problem], sample: Sample, rows: np.ndarray
) -> np.ndarray:
    """Fit some `rows` of the sample from each of `starts`, and return the best archetypes, (K, d).

    They are in the units and the order of the fitted ones.
    """
    problem, core, strata = starts[0], result.spec.core, sample.strata[rows]
    totals, drawn = np.bincount(sample.strata, sample.w), np.bincount(strata, sample.w[rows])
    part = sample.subset(rows, sample.w[rows] * totals[strata] / drawn[strata])

    def objective(end: tuple[Iterate, float]) -> float:
        run = Alternation(problem, part, *end)
        run.run(1, 0.0)
        return run.objective

    found = min((best_start(start, part) for start in starts), key=objective)[0]
    A = placement_of(core).moved(problem, part, found.A)
    order = matching_order(result.model.A, A)
    if not core.has_members:
        feature_map = problem.base.feature_map.linear
        return np.where(
            feature_map.factor > 0, feature_map.restored(A[order]), result.archetypes_as_read
        )
    C = np.zeros((problem.K, len(sample.X)))
    C[:, rows] = found.C
    return SampleBasis.bare(problem, sample).point(replace(found, C=C)).archetypes[order]


def _possible_values(X: np.ndarray, archetypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the limits of each column of X, (rows, d), as (K, d). They hold the `archetypes`."""
    least, most = np.fmin.reduce(X), np.fmax.reduce(X)
    floor = np.where(least >= 0, 0.0, -np.inf)
    ceiling = np.min(
        [np.where((most <= x) & ((least >= 0) | (x == 0)), x, np.inf) for x in _NATURAL_LIMITS],
        axis=0,
    )
    floor = np.where((least == X).sum(axis=0) >= _ROWS_AT_A_LIMIT, least, floor)
    ceiling = np.where((most == X).sum(axis=0) >= _ROWS_AT_A_LIMIT, most, ceiling)
    # An archetype can pass a limit by rounding. If it does so by more, that is no limit.
    slack = 1e-6 * (most - least)
    floor[archetypes.min(axis=0) < floor - slack] = -np.inf
    ceiling[archetypes.max(axis=0) > ceiling + slack] = np.inf
    return np.minimum(floor, archetypes), np.maximum(ceiling, archetypes)
