"""`bootstrap` refits a model on resamples of its rows, for intervals around the archetypes.

Archetypes are extremes, so they move outwards as more rows are seen, and resamples as large as the
data give intervals that are far too narrow. The remedy is the m-out-of-n bootstrap: small
resamples, whose archetypes differ from the fitted ones by chance and by that movement too.
"""

from dataclasses import replace
from numbers import Integral, Real

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import Archetypes, result_of, set_result
from fairaa_dask.fit.labelling import labelled_intervals
from fairaa_dask.fit.options import Spec
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.encoder import unlogged
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.progress import Progress
from fairaa_dask.records.intervals import Intervals
from fairaa_dask.solvers.pool import SampleBasis
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts import best_start

_SHARE = 1 / 8
"""Of the rows, in a resample. With all of them, 90% intervals held only a third of a very large
fit's values on planted data. Fewer than this would make the intervals too wide to be of use."""
_LEAST_ROWS = 10
"""A resample has this many rows for each archetype and each group, so that it can be fitted."""
_RESAMPLES = (20, 1_000)
"""With fewer refits a 90% quantile is mostly chance. More would only take longer."""
_MOST_VALUES = 2**28
"""The refits' archetypes are held as float32, and may fill 1 GiB."""
_REFIT_TOL = 1e-3
"""A refit stops at a hundredth of this relative gain, which is far below what chance moves."""
_STREAM = 0xB007
"""Joined to the seed, this makes the resamples independent of the fit's own draws."""


def bootstrap(model: Archetypes, n_resamples: int = 100, *, level: float = 0.9) -> xr.Dataset:
    """Find an interval for each of the archetypes' values, in the data's own units.

    The model is refitted, from its own archetypes, on small resamples of the rows that the fit
    kept in memory, so X is not read. The result is also kept as `model.intervals_`, `save` stores
    it, and `plot.profiles` draws it.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        An estimator that was fitted in this process. A loaded one has no rows to resample.
    n_resamples : int, default 100
        The number of refits, from 20 to 1,000.
    level : float, default 0.9
        The share of the refits that an interval holds.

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
    result = with_intervals(result_of(model), n_resamples, level)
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
    if not spec.core.has_members:
        raise InputError("The bootstrap is not for archetypes under `enclose` or `archetypes`.")


def with_intervals(result: FitResult, n_resamples: int, level: float = 0.9) -> FitResult:
    """Return the result with intervals that are centred on its archetypes, as they were fitted."""
    check_bootstrap(result.spec, n_resamples, level)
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
        sample = Sample.of(problem.base, problem.base.rows.none(), problem.fairness)
        for change in changes:
            counts = _draw(problem, sample, rng)
            change[:] = np.abs(_refit(problem, sample, counts) - A)
    reach = np.quantile(changes, level, axis=0, overwrite_input=True)
    lower, upper = _within_bounds(A - reach, A + reach, np.vstack([problem.base.rows.X, A]))
    intervals = Intervals(
        lower=unlogged(lower, result.log),
        upper=unlogged(upper, result.log),
        level=float(level),
        n_resamples=int(n_resamples),
        resample_rows=int(counts.sum()),
        source_rows=len(counts),
        whole=problem.base.complete,
    )
    return replace(result, intervals=intervals)


def _draw(problem: Problem, sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """Count how often each of the sample's rows is drawn, (rows,). Each group gets its share."""
    stands_for = problem.base.sampling_weights
    n, counts = stands_for.sum(), np.zeros(len(stands_for), np.int64)
    size = min(max(_SHARE * n, _LEAST_ROWS * problem.K), len(counts))
    for group in np.unique(sample.strata):
        rows = np.flatnonzero(sample.strata == group)
        total = stands_for[rows].sum()
        wanted = max(round(size * total / n), min(_LEAST_ROWS, len(rows)))
        counts[rows] = rng.multinomial(wanted, stands_for[rows] / total)
    return counts


def _refit(problem: Problem, sample: Sample, counts: np.ndarray) -> np.ndarray:
    """Return a resample's archetypes, (K, d), in the units and the order of the fitted ones."""
    drawn, w = np.flatnonzero(counts), problem.base.rows.w * counts
    totals, drawn_totals = np.bincount(sample.strata, sample.w), np.bincount(sample.strata, w)
    strata = sample.strata[drawn]
    resample = sample.subset(drawn, w[drawn] * totals[strata] / drawn_totals[strata])
    found = best_start(problem, resample)[0]
    C = np.zeros((problem.K, len(counts)))
    C[:, drawn] = found.C
    order = linear_sum_assignment(cdist(problem.init, found.A, "sqeuclidean"))[1]
    return SampleBasis.bare(problem, sample).point(replace(found, C=C)).archetypes[order]


def _within_bounds(
    lower: np.ndarray, upper: np.ndarray, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Keep bounds, (K, d), from below 0 where no value `seen` is, and a share's from above 1."""
    least, most = np.fmin.reduce(seen), np.fmax.reduce(seen)
    share = (least >= 0) & (most <= 1 + 1e-9)
    return (
        np.where(least >= 0, np.maximum(lower, 0), lower),
        np.where(share, np.minimum(upper, np.maximum(most, 1)), upper),
    )
