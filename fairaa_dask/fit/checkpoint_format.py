"""What a checkpoint holds, and the names under which it is stored.

The strings in `STORED` are the format, and later releases must resume from it. The classes and
their attributes may be renamed freely: only the table follows. A stored field may be added if its
attribute has a default, and any other change needs a conversion of the older trees. Either raises
the checkpoints' `FORMAT_VERSION`.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fairaa_dask.fit.options import KernelOptions
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.numerics.c_update import TopK
from fairaa_dask.numerics.kernels import CALLABLE, Kernel, KernelSpace
from fairaa_dask.numerics.model import Predictor, Sums
from fairaa_dask.numerics.moments import AttributeMoments, Moments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.spaces import LinearSpace
from fairaa_dask.passes.gradient_steps import Products
from fairaa_dask.passes.reader import MissingPolicy, SpanChecksums
from fairaa_dask.passes.s_update import PassResult, Search
from fairaa_dask.passes.statistics import ColumnStatistics
from fairaa_dask.solvers import few_pass
from fairaa_dask.solvers import pgd as pgd_steps
from fairaa_dask.solvers.problem import Point, Solution
from fairaa_dask.solvers.sample import Budget
from fairaa_dask.storage.codec import StoredClass

_PROBED_LANDMARKS = 8


@dataclass(frozen=True, eq=False)
class SavedRead:
    """A read whose results are not yet part of the sample or of a state."""

    results: list[Any]
    checksums: SpanChecksums

    @property
    def fingerprint(self) -> str:
        return self.checksums.fingerprint


@dataclass(frozen=True, eq=False)
class SavedSample:
    """What all the reads before the solver found."""

    prepared: Prepared
    edges: np.ndarray
    """Of the spans that `prepared.checksums` describe."""
    kernel_values: np.ndarray | None = None
    """A user's kernel is code, so it is not stored. It is known again by these values."""

    @classmethod
    def of(cls, prepared: Prepared, edges: tuple[int, ...]) -> Self:
        space = prepared.space
        if not (isinstance(space, KernelSpace) and callable(space.kernel.function)):
            return cls(prepared, np.array(edges))
        stand_in = replace(space, kernel=Kernel(CALLABLE, {}, space.kernel.rowwise))
        return cls(replace(prepared, space=stand_in), np.array(edges), _probe(space))

    def with_kernel(self, options: KernelOptions | None) -> Prepared | None:
        """`prepared` with the user's kernel back in it, or None if that is another function."""
        space = self.prepared.space
        if self.kernel_values is None:
            return self.prepared
        assert options is not None
        assert isinstance(space, KernelSpace)
        kernel = Kernel.of(options.function, options.params, space.landmarks, np.ones(0))
        space = replace(space, kernel=kernel)
        error = np.abs(_probe(space) - self.kernel_values).max()
        same = error <= 1e-9 * np.abs(self.kernel_values).max()
        return replace(self.prepared, space=space) if same else None


def _probe(space: KernelSpace) -> np.ndarray:
    return space.kernel(space.landmarks[:_PROBED_LANDMARKS], space.landmarks)


@dataclass(frozen=True, eq=False)
class Run:
    """One model's progress."""

    state: Any
    """Its solver's `State`."""
    reads: int
    """The reads of X up to its last pass, those before the solver included."""
    s_location: str = ""
    """The folder in the checkpoint where the gradient solver left this state's S."""
    solution: Solution | None = None
    """Where the gradient solver ended, since it takes reads to get there from its last state."""


@dataclass(frozen=True, eq=False)
class SavedState:
    runs: list[Run]
    fingerprint: str


def _stored(cls: type, same: str, **renamed: str) -> StoredClass:
    """The fields in `same` have attributes of their own name; `renamed` gives the others'."""
    return StoredClass(cls, {name: name for name in same.split()} | renamed)


STORED = {
    # A remembered read
    "SavedRead": _stored(SavedRead, "results", marks="checksums"),
    "Marks": _stored(SpanChecksums, "counts", checksums="values"),
    "Survey": _stored(ColumnStatistics, "columns attributes sample rows first_bad"),
    "Shortlist": _stored(TopK, "rows scores size distinct"),
    "Findings": _stored(PassResult, "sums candidates"),
    "Products": _stored(Products, "StS StX ZS"),
    # The sample
    "SavedSample": _stored(SavedSample, "prepared edges kernel_values"),
    "Prepared": _stored(
        Prepared,
        "attributes reads n_rows n_weighted columns attribute_moments budget random far space tss "
        "captured predictor predictions seed",
        screen="policy",
        marks="checksums",
        chances="probabilities",
    ),
    "Attribute": _stored(Attribute, "name groups origin"),
    "Screen": _stored(MissingPolicy, "drop masked feature_names", policy="missing"),
    "Moments": _stored(Moments, "weight mean squares absent"),
    "AttributeMoments": _stored(AttributeMoments, "levels weight groups values"),
    "Budget": _stored(Budget, "random per_group far pool"),
    "Rows": _stored(Rows, "ids X z w"),
    "Predictor": _stored(Predictor, "inputs levels coefficients intercept"),
    "LinearSpace": _stored(LinearSpace, "centre factor"),
    "KernelSpace": _stored(KernelSpace, "centre inputs standardized kernel landmarks basis"),
    "Kernel": _stored(Kernel, "function params rowwise"),
    # The solvers' states
    "SavedState": _stored(SavedState, "runs fingerprint"),
    "Run": _stored(Run, "state reads solution", shelf="s_location"),
    "State": _stored(
        few_pass.State,
        "trial search ridge pool best losses hull_gap converged done",
        caution="proximal_weight",
    ),
    "Visit": _stored(few_pass.EvaluatedPoint, "point sums dual_value residual newton"),
    "Point": _stored(Point, "A U C archetypes"),
    "Sums": _stored(Sums, "P Q ZS H group_sums"),
    "Search": _stored(Search, "directions limits size"),
    "GradientState": _stored(
        pgd_steps.GradientState, "members C A U ridge alpha beta sums S losses converged done"
    ),
    "Solution": _stored(Solution, "point ridge sums losses converged hull_gap"),
}
