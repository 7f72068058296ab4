"""`FitResult`: everything that a fit leaves behind, for the layers above to use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from fairaa_dask.errors import InputError
from fairaa_dask.fit import validation
from fairaa_dask.fit.mixtures import Mixtures
from fairaa_dask.fit.options import ReadOptions, Spec
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.reference import Reference
from fairaa_dask.fit.stages import FittedCore, FittedEncoder, FittedMixer, Outcome
from fairaa_dask.inputs.arrays import SlicedArray
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder import logged, unlogged
from fairaa_dask.mixers import MIXERS
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.kernels import CALLABLE, KernelMap
from fairaa_dask.numerics.model import Model, Sums
from fairaa_dask.records.audit import Audit
from fairaa_dask.records.hiding import Hiding
from fairaa_dask.records.identity import Identity
from fairaa_dask.records.intervals import Intervals
from fairaa_dask.records.leak import Leak
from fairaa_dask.records.model import add_model
from fairaa_dask.records.names import checked_names
from fairaa_dask.records.rows import RowArrays
from fairaa_dask.records.segments import Segments
from fairaa_dask.records.significance import Significance
from fairaa_dask.records.summary import PlainFit, Summary
from fairaa_dask.solvers.problem import Problem, Solution
from fairaa_dask.storage.codec import Record
from fairaa_dask.storage.locations import data_name

_SMALLEST_GROUP = 10
"""A smaller group's mean would nearly match its rows of S, and so give their attribute away."""


@dataclass(frozen=True)
class Invocation:
    """How a fit was started, by which a command that is run again knows its own output."""

    command: str | None = None
    """The command line, unless the fit was called from Python."""
    checkpoint: str | None = None
    """The ID of the checkpoint, if there was one."""
    contents: Mapping[str, Any] | None = None
    """The command's options that decide what its store holds."""
    data: str | None = None
    """The name of the command's input."""


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model after its last read. The error, P and the group sums are those of its final S."""

    model: Model
    solution: Solution
    rss: float
    reads: int
    leak: Leak | None = None
    hiding: Hiding | None = None
    unscored: bool = False
    """Whether those figures are still the solver's, and await a read of the final mixtures."""

    def with_sums(self, rss: float, sums: Sums, tss: float) -> "Fitted":
        """The fit with the error, SᵀS and group sums of the mixtures that hide the attribute."""
        assert self.hiding is not None
        rss, old = max(0.0, rss), self.solution
        hiding = replace(self.hiding, cost=(rss - self.rss) / tss)
        solution = replace(old, sums=replace(old.sums, P=sums.P, group_sums=sums.group_sums))
        return replace(self, rss=rss, solution=solution, hiding=hiding, unscored=False)


@dataclass(eq=False)
class Training:
    """The sample and the problem behind a fit, kept in memory for summaries. Never saved."""

    prepared: Prepared
    problem: Problem
    plain: tuple[Model, PlainFit] | None = None
    """The plain model that a fair one is compared with, once it has been fitted."""
    summaries: dict[int, Summary] = field(default_factory=dict)
    """Those that have been made, by the fewest rows in a bin."""
    segments: Segments | None = None
    """The segments as the sample shows them, once they have been described."""
    reference: Reference | None = None
    """What new rows are compared with, once it has been measured."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FitResult(FittedEncoder, FittedCore, FittedMixer):
    """A fitted model, which is its three stages, with its S and what was later learnt of it."""

    reading: ReadOptions
    """How new rows are read. Unlike `spec`, this follows the estimator's `set_params`."""
    rows: Mixtures | RowArrays
    """S of the training rows, with what names them: at hand, or to be computed."""
    identity: Identity
    invocation: Invocation = Invocation()
    names: tuple[str, ...] | None = None
    """The names that the user gave the archetypes."""
    remark: str | None = None
    """What a reader must know of where the archetypes lie, if anything."""
    intervals: Intervals | None = None
    significance: Significance | None = None
    audit: Audit | None = None
    summary: Summary | None = None
    """The summary that came from a store. `summary_of` also makes one from `training`."""
    segments: Segments | None = None
    """Those that were stored or pickled. `segments_of` also finds them from `training`."""
    reference: Reference | None = None
    """What new rows are compared with, as it was stored. `reference_of` also measures it."""
    training: Training | None = None
    location: str | None = None
    """The store that the result was loaded from."""
    unscored: Fitted | None = None
    """The fit, if its figures await the sums that are gathered as S is written."""

    @classmethod
    def of(
        cls, spec: Spec, rows: Mixtures, training: Training, fitted: Fitted, invocation: Invocation
    ) -> Self:
        """The result of a fresh fit."""
        solution, rss = fitted.solution, fitted.rss
        data, prepared, problem = rows.reader.data, training.prepared, training.problem
        point, sums, observed = solution.point, solution.sums, prepared.base.observed
        validation.warn_of_doubtful_fit(problem, solution, rss)

        # Counts are of the user's tables, some of whose rows a conversion may have dropped.
        conversion, kept = data.provenance.conversion or {}, prepared.source.n_kept
        n = conversion.get("rows_read", prepared.source.n_rows)
        filled = _n_missing(prepared.moments.columns.absent, point.archetypes, data)
        outcome = Outcome(
            **_errors(training, fitted),
            frank_wolfe_gap=solution.hull_gap,
            captured_variance=prepared.core.captured,
            n_iter=len(solution.losses),
            n_passes=fitted.reads,
            converged=solution.converged,
            n_samples=kept,
            n_dropped=n - kept,
            n_filled=conversion.get("values_filled") or filled,
            seed=prepared.sample.seed,
            fingerprint=prepared.source.checksums.fingerprint,
        )
        last_loss = solution.losses[-1] if fitted.model.mixer else outcome.objective
        shares, means = _group_means(prepared, sums)
        usage, C = sums.P.sum(axis=0) / observed.weight, _over_source_rows(point.C, data, n)
        validation.warn_of_rare_archetypes(
            usage, point.archetypes, C, prepared.moments.columns, data
        )
        return cls(
            spec=spec.as_stored(prepared.sample.seed),
            reading=spec.reading,
            model=rows.model,
            archetypes=_with_true_shares(unlogged(point.archetypes, data.log), data),
            C=C,
            rows=rows,
            loss=np.array([*solution.losses[:-1], last_loss]),
            outcome=outcome,
            attributes=prepared.source.attributes,
            group_shares=shares,
            group_means=means,
            usage=usage,
            feature_names=data.feature_names,
            grid=data.grid,
            provenance=data.provenance,
            deviations=np.sqrt(prepared.moments.columns.variance),
            leak=fitted.leak,
            hiding=fitted.hiding,
            outliers=prepared.outliers.record(
                prepared.source.attributes, data, partial(_source_rows, data=data, n=n)
            ),
            identity=_identity(
                rows.model, invocation.data or data_name(conversion.get("files", ()))
            ),
            training=training,
            invocation=invocation,
            unscored=fitted if fitted.unscored else None,
        )

    def scored(self, sums: Sums) -> Self:
        """Return an `unscored` result with the figures of its final mixtures, from their sums."""
        assert self.unscored is not None
        assert self.training is not None
        prepared, tss = self.training.prepared, self.outcome.tss
        fitted = self.unscored.with_sums(sums.rss(tss, self.model.A), sums, tss)
        return replace(
            self,
            outcome=replace(self.outcome, **_errors(self.training, fitted)),
            usage=sums.P.sum(axis=0) / prepared.base.observed.weight,
            group_means=_group_means(prepared, sums)[1],
            hiding=fitted.hiding,
            unscored=None,
        )

    def named(self, names: Any) -> Self:
        """Return the result with these names for its archetypes, or with none."""
        return replace(self, names=checked_names(names, len(self.archetypes)))

    @property
    def labels(self) -> tuple[str, ...]:
        """What to call each archetype: its name, or else its number."""
        return self.names or tuple(f"Archetype {k}" for k in range(len(self.archetypes)))

    @property
    def archetypes_as_read(self) -> np.ndarray:
        """`archetypes` in the units of the rows that a fit reads, which differ under `log`."""
        return logged(self.archetypes, self.log)

    @property
    def usable_model(self) -> Model:
        """`model` for new rows: it follows `missing`, and has the user's kernel function in it."""
        feature_map = self.model.feature_map
        if self.reading.missing == "ignore":
            return replace(self.model, feature_map=feature_map.ignoring_gaps())
        if isinstance(feature_map, LinearMap):
            return replace(self.model, feature_map=replace(feature_map, ignores_gaps=False))
        if not isinstance(feature_map, KernelMap) or feature_map.kernel.function != CALLABLE:
            return self.model
        if not callable(self.reading.kernel):
            raise InputError(
                "This model was fitted with a callable kernel, which a store cannot hold. "
                "Give it again with set_params(kernel=...)."
            )
        kernel = replace(feature_map.kernel, function=self.reading.kernel)
        return replace(self.model, feature_map=replace(feature_map, kernel=kernel))

    def row_arrays(self, *, sensitive: bool = False) -> RowArrays:
        """S with what names its rows and, if `sensitive`, each row's attributes."""
        if isinstance(self.rows, Mixtures):
            return self.rows.rows(sensitive=sensitive)
        return self.rows if sensitive else self.rows.without_sensitive()

    def with_rows_in_memory(self) -> Self:
        """For data in memory, the result with S computed, which no longer refers to the data."""
        if isinstance(self.rows, Mixtures) and self.rows.in_memory:
            return replace(self, rows=self.row_arrays(sensitive=True))
        return self


def _errors(training: Training, fitted: Fitted) -> dict[str, Any]:
    """The fields of an `Outcome` that depend on the final mixtures."""
    rss, sums = fitted.rss, fitted.solution.sums
    tss, observed = training.prepared.core.tss, training.prepared.base.observed
    return {
        "rss": rss,
        "tss": tss,
        "explained_variance_ratio": 1 - rss / tss if tss else 1.0,
        "objective": rss + training.problem.penalty(sums),
        "group_gap": observed.gap(sums.group_sums) if observed.levels else None,
    }


def _with_true_shares(archetypes: np.ndarray, data: Data) -> np.ndarray:
    """The archetypes, (K, d), without the rounding that takes a label's share below 0 or over 1."""
    archetypes = archetypes.copy()
    for block in data.provenance.one_hot:
        shares, clipped = archetypes[:, block], archetypes[:, block].clip(0, 1)
        archetypes[:, block] = np.where(np.abs(shares - clipped) < 1e-6, clipped, shares)
    return archetypes


def _identity(model: Model, data: str | None) -> Identity:
    """The identity of a model that was fitted today."""
    add_model(record := Record(), model, MIXERS)
    return Identity(record.digest(), date.today().isoformat(), data)


def _n_missing(absent: np.ndarray, archetypes: np.ndarray, data: Data) -> int:
    """Count the missing values, given each feature's, (d,). A missing label is one of them."""
    counted, encoder = ~np.isnan(archetypes[0]), data.provenance.encoder
    for features in encoder.one_hot if encoder else ():
        counted[features][1:] = False
    return int(absent[counted].sum())


def _group_means(prepared: Prepared, sums: Sums) -> tuple[np.ndarray, np.ndarray]:
    """Each group's share of the weight, and its mean of S, of shape (groups, K)."""
    observed = prepared.base.observed
    grouped = [(u, each) for u, each in enumerate(prepared.source.attributes) if each.groups]
    groups = np.r_[np.zeros(0, int), *(observed.rows[u] for u, _ in grouped)]
    shares = observed.mean[groups]
    means = sums.group_sums[groups] * reciprocal(shares * observed.weight)[:, None]
    codes = prepared.sample.rows.z
    sampled = [np.bincount(codes[:, u].astype(int), minlength=each.levels) for u, each in grouped]
    means[np.r_[np.zeros(0), *sampled] < _SMALLEST_GROUP] = np.nan
    return shares, means


def _over_source_rows(C: csr_array, data: Data, n: int) -> csr_array:
    """C with a column for each of the source's `n` rows, those that a conversion dropped too."""
    if C.shape[1] == n:
        return C
    entries = C.tocoo()
    columns = _source_rows(entries.col, data, n)
    return csr_array((entries.data, (entries.row, columns)), (C.shape[0], n))


def _source_rows(rows: np.ndarray, data: Data, n: int) -> np.ndarray:
    """The numbers that these rows of `data` have among the source's `n` rows."""
    if data.X.shape[0] == n:
        return rows
    numbers = data.identities["sample"]
    assert isinstance(numbers, SlicedArray)
    return numbers.values_at(rows)
