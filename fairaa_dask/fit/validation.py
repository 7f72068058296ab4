"""Refusing what cannot be fitted as early as it can be known, and warning of what is doubtful."""

import math
import warnings
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.fit.options import CoreOptions, Spec
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.attributes.bands import QUARTILES
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder.wording import shown
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.limits import MAX_GROUPS, MAX_LANDMARKS, MAX_MAGNITUDE, MAX_MATRIX_BYTES
from fairaa_dask.numerics.kernels import KernelMap
from fairaa_dask.numerics.moments import Moments
from fairaa_dask.passes.attributes import AttributeSummary
from fairaa_dask.passes.reader import bad_value
from fairaa_dask.passes.statistics import NOWHERE, ColumnStatistics
from fairaa_dask.records.rows import OUTLIER
from fairaa_dask.solvers.problem import Problem, Solution

_CONSTRAINT_MET = 1e-5
"""The largest gap that counts as ZS = 0. The solver aims at a third of it."""
_KERNEL_ROUNDING = 1e-14
"""The share of Σ k(x, x) by which rounding may move a kernel model's RSS."""
_SHOWN = 5
"""The most archetypes, and rows of each, that warnings name."""
_RARE_USAGE = 0.005
"""An archetype with less of the mixtures describes a few odd rows, and not a kind of row."""
_RARE_OF_EVEN = 0.1
"""With many archetypes all shares are small, so it must also be below this part of an even one."""
_RARE_CATEGORY = 0.02
"""A category with a smaller share may be what such an archetype stands for."""


def check_before_reading(specs: Sequence[Spec], data: Data) -> None:
    """Refuse what the settings and the data's shape alone show cannot be fitted."""
    if specs[0].fair and not data.attributes:
        raise InputError(
            f"{specs[0].estimator} needs a sensitive attribute: pass `sensitive_features`. "
            "For plain archetypal analysis, use AA or KernelAA."
        )
    if specs[0].core.sets_share_aside:
        check_outlier_name(data)
    for spec in specs:
        _check_shapes(data, spec.core)
    warn_of_absent_chunks(data)


def check_outlier_name(data: Data) -> None:
    """Refuse a row identity with the name of the array that marks outliers."""
    if OUTLIER in data.identities:
        raise InputError(f"Outliers are marked in {OUTLIER!r}, so rename the index of that name.")


def _check_shapes(data: Data, core: CoreOptions) -> None:
    """Refuse a model that does not suit the shape of X, or that passes a limit."""
    (n, d), K = data.X.shape, core.K
    check_rows(core, n, "rows")
    if 8 * K * d > MAX_MATRIX_BYTES:
        raise InputError(
            f"{K} archetypes of {d:,} features cannot fit in a task's memory; the limit on "
            f"K × features is {MAX_MATRIX_BYTES // 8:,}."
        )
    if isinstance(core.init, np.ndarray) and core.init.shape[1] != d:
        raise InputError(f"`init` has {core.init.shape[1]} features, but X has {d}.")
    if core.kernel and core.precomputed:
        if n != d or not data.X.on_driver:
            raise InputError(
                f"A precomputed kernel must be a square matrix in memory; X has the shape {(n, d)}."
            )
        if n > MAX_LANDMARKS and core.kernel.n_landmarks is None:
            raise InputError(
                f"Set `n_landmarks` for a precomputed kernel of over {MAX_LANDMARKS:,} rows."
            )


def check_attributes(summary: AttributeSummary, specs: Sequence[Spec]) -> None:
    """Refuse attributes and weights that no read of X could make usable."""
    _check_total_weight(summary.weight)
    for attribute, rows in zip(summary.attributes, summary.group_rows, strict=True):
        _check_groups(attribute, rows)
    for spec in specs:
        if spec.core.strength > 0:
            _check_hessian(summary.attributes, spec.core.K, blind=spec.core.blind)
        if spec.mixer.counts_groups:
            _check_crossings(summary.attributes, blind=spec.core.blind)


def _check_crossings(attributes: tuple[Attribute, ...], *, blind: bool) -> None:
    """Refuse attributes that `max_leak` cannot hide."""
    if blind and [attribute.levels for attribute in attributes] != [2]:
        raise InputError(
            "`max_leak` with `blind` needs a single attribute of two groups. "
            "For these attributes, leave out `blind` and give them to transform; or leave out "
            "`max_leak`, for a blind model with equal mean mixtures."
        )
    if (
        count := math.prod(attribute.levels or len(QUARTILES) + 1 for attribute in attributes)
    ) > MAX_GROUPS:
        raise InputError(
            f"`max_leak` hides every combination of the attributes' groups, and there "
            f"are {count:,}; the limit is {MAX_GROUPS:,}. Use fewer attributes, or merge groups."
        )


def check_rows(core: CoreOptions, n: int, what: str) -> None:
    """Refuse to find more archetypes than there are rows. `what` says which rows `n` counts."""
    if n < (K := core.K) and not core.archetypes:
        raise InputError(f"{K} archetypes are more than the data's {what} (n_samples={n}).")


def _check_hessian(attributes: tuple[Attribute, ...], K: int, *, blind: bool) -> None:
    """Refuse a fairness term whose Hessian would not fit in a task's memory."""
    sizes = [max(1, attribute.levels) for attribute in attributes]
    sizes = [1] * sum(sizes) if blind else sizes
    blocks = sum(sizes) + sum(a * b for a, b in combinations(sizes, 2))
    if 8 * blocks * K * K > MAX_MATRIX_BYTES:
        raise InputError(
            f"{K} archetypes with {sum(sizes):,} groups cannot fit in a task's memory: the "
            f"fairness term needs {8 * blocks * K * K / 2**20:,.0f} MiB, and the limit is "
            f"{MAX_MATRIX_BYTES // 2**20} MiB. Use fewer archetypes, groups or attributes."
        )


def _check_groups(attribute: Attribute, sizes: np.ndarray) -> None:
    """Refuse an attribute of which only one group has rows or weight in `sizes`."""
    if attribute.groups is not None and np.count_nonzero(sizes) < 2:
        only = attribute.groups[int(sizes.argmax())]
        raise InputError(
            f"The attribute {attribute.name!r} has a single group ({shown(only)}) among the rows "
            "that count, so there is nothing to hide."
        )


def check_statistics(
    data: Data,
    statistics: ColumnStatistics,
    attributes: tuple[Attribute, ...],
    missing: str,
    masked: np.ndarray,
) -> None:
    """Refuse what the first read found wrong. `masked`, of shape (d,), marks unused columns."""
    first_nan, first_infinite = statistics.first_bad
    first = first_infinite
    if missing == "error":
        first = np.minimum(first, np.where(masked, NOWHERE, first_nan))
    if first.min() != NOWHERE:
        column = int(first.argmin())
        raise bad_value(
            first[column], column, data.column_labels, first[column] == first_infinite[column]
        )
    if masked.all():
        raise InputError("Every value of X is missing (NaN).")
    if len(empty := np.flatnonzero((statistics.columns.weight == 0) & ~masked)):
        name = repr(data.column_labels[empty[0]]) if data.column_labels else empty[0]
        raise InputError(f"Column {name} of X has no value to take a mean of.")
    _check_magnitudes(statistics)
    constant = iter(statistics.attributes.values.constant)
    for attribute, sizes in zip(attributes, statistics.attributes.groups, strict=True):
        _check_groups(attribute, sizes)
        if attribute.groups is None and next(constant):
            raise InputError(
                f"The attribute {attribute.name!r} is constant: there is nothing to hide."
            )
    if statistics.columns.constant.all() and statistics.rows > 1:
        warnings.warn("Every row of X is the same.", DataWarning, stacklevel=2)


def _check_total_weight(weight: float) -> None:
    """Refuse weights whose sum is too small or too large to be squared safely."""
    if not 1 / MAX_MAGNITUDE < weight < MAX_MAGNITUDE:
        raise InputError(
            f"The weights add up to {weight:.3g}, and the limits are {1 / MAX_MAGNITUDE:.0e} and "
            f"{MAX_MAGNITUDE:.0e}. Rescale them."
        )


def _check_magnitudes(statistics: ColumnStatistics) -> None:
    """Refuse values whose products would leave the range of double precision."""
    overflowed = not np.isfinite(statistics.columns.squares.sum())
    if overflowed or statistics.columns.variance.max() >= MAX_MAGNITUDE**2:
        raise InputError(
            f"The values of X are too large: a column spreads over more than {MAX_MAGNITUDE:.0e}, "
            "and products of them would overflow. Rescale them."
        )
    if statistics.columns.variance.max() < MAX_MAGNITUDE**-2:
        X = statistics.sample.X
        spread = np.fmax.reduce(X) - np.fmin.reduce(X)
        if (spread > 1e-12 * np.abs(statistics.columns.mean)).any():
            raise InputError(
                "The values of X are too small: no column spreads over as much as "
                f"{1 / MAX_MAGNITUDE:.0e}, and products of them would underflow. Rescale them."
            )


def warn_of_absent_chunks(data: Data) -> None:
    """Warn of each Zarr array behind the data that lacks chunks."""
    for array in data.arrays:
        if isinstance(array, ZarrArray) and array.absent_chunks:
            warnings.warn(
                f"{array.absent_chunks:,} of the {array.n_files:,} chunks of {array.handle} are "
                f"not stored, and are read as the fill value {array.array.fill_value}.",
                DataWarning,
                stacklevel=2,
            )


def rare_usage(K: int) -> float:
    """Return the share of the mixtures below which one of K archetypes is hardly used."""
    return min(_RARE_USAGE, _RARE_OF_EVEN / K)


def warn_of_rare_archetypes(
    usage: np.ndarray, archetypes: np.ndarray, C: csr_array, columns: Moments, data: Data
) -> None:
    """Warn of each archetype that hardly any mixture uses, and name what it is made of.

    `usage` has the shape (K,), `archetypes` has (K, d), and C has (K, n).
    """
    rare = np.flatnonzero(usage < rare_usage(len(usage)))
    # Without members an archetype is a source, which may well be rare.
    for k in rare[:_SHOWN].tolist() if C.nnz and not columns.constant.all() else ():
        members = C[[k]].tocoo()
        heaviest = members.col[np.argsort(-members.data, kind="stable")[:_SHOWN]].tolist()
        rows = f"row{'s' * (len(heaviest) > 1)} {', '.join(map(str, heaviest))} (counting from 0)"
        cause = f"It is made {'mostly ' * (members.nnz > _SHOWN)}of {rows}."
        cure = "If that is a wild value or an outlier, `trim=0.01` sets such rows aside"
        # A column of zeros and ones has the variance p(1 − p).
        flags = np.isclose(columns.variance, columns.mean * (1 - columns.mean), 1e-6, 0)
        flags &= (columns.mean < _RARE_CATEGORY) & (archetypes[k] > _RARE_CATEGORY * 10)
        if flags.any() and data.feature_names:
            j = int(np.where(flags, columns.mean, np.inf).argmin())
            cause = (
                f"It stands for {data.feature_names[j]}, which is {columns.mean[j]:.2%} of rows."
            )
            cure = "In place of `standardize`, `scale='auto'` keeps a rare label small"
        warnings.warn(
            f"Archetype {k} makes up only {usage[k]:.2%} of the mixtures. {cause} {cure}.",
            DataWarning,
            stacklevel=2,
        )


def warn_of_doubtful_fit(problem: Problem, solution: Solution, rss: float) -> None:
    """Warn if the fit stopped early, left its constraint unmet, or cannot resolve its error."""
    gap = problem.fairness.design.as_gap(solution.sums.ZS) if np.isinf(problem.lam) else 0.0
    unmet = f" It does not meet the constraint ZS = 0: the gap is {gap:.2g}."
    if not solution.converged or gap > _CONSTRAINT_MET:
        from sklearn.exceptions import ConvergenceWarning  # scikit-learn is slow to import

        warnings.warn(
            f"The fit of {problem.K} archetypes did not converge in {len(solution.losses)} "
            f"iterations.{unmet * (gap > _CONSTRAINT_MET)} Raise `max_iter`, or `tol`.",
            ConvergenceWarning,
            stacklevel=2,
        )
    feature_map, weight = problem.base.feature_map, problem.base.observed.weight
    if isinstance(feature_map, KernelMap) and problem.tss:
        mean = feature_map.push(feature_map.centre)
        rounding = _KERNEL_ROUNDING * (problem.tss + weight * mean @ mean)
        # An exact fit has no digits of error to lose.
        if rounding > 1e-4 * max(rss, 1e-4 * weight * problem.base.unit):
            warnings.warn(
                f"The kernel's values are so large that rss_ ({rss:.3g}) may be off by "
                f"{rounding:.1g}. Look for wild values, or use `standardize=True`.",
                DataWarning,
                stacklevel=2,
            )
