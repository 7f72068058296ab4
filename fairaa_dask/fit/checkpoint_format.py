"""What a checkpoint holds, the names under which it is stored, and which fit it belongs to.

The strings in `STORED` are the format. The classes and their attributes may be renamed freely: only
the table follows. A stored field may be added if its attribute has a default. For any change to the
format, see `storage/migrations.py`.
"""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, make_dataclass, replace
from typing import Any, Self, get_type_hints

import numpy as np

from fairaa_dask import __version__
from fairaa_dask.errors import InputError
from fairaa_dask.fit.options import Spec
from fairaa_dask.fit.options.stages import KernelOptions
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.preparation.outliers.ellipsoids import Ellipsoid, Ellipsoids
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.data import Data
from fairaa_dask.numerics.c_update import TopK
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.kernels import CALLABLE, Kernel, KernelMap
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.mixing.grouping import Grouping
from fairaa_dask.numerics.model import OutlierRule, Predictor, Sums
from fairaa_dask.numerics.moments import AttributeMoments, Moments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.farthest import FarCandidates
from fairaa_dask.passes.gradient_steps import Products
from fairaa_dask.passes.reader import BlockChecksums, RowFilter
from fairaa_dask.passes.s_update import PassResult, Search
from fairaa_dask.passes.sketch import Sketch
from fairaa_dask.passes.statistics import ColumnStatistics
from fairaa_dask.solvers import few_pass
from fairaa_dask.solvers import pgd as pgd_steps
from fairaa_dask.solvers.problem import Point, Solution
from fairaa_dask.solvers.sample import Budget
from fairaa_dask.storage.checkpoints import (
    START_AFRESH,
    CheckpointFiles,
    Header,
    header_at,
)
from fairaa_dask.storage.codec import StoredClass, plain

_PROBED_LANDMARKS = 8
"""The rows of the kernel matrix by which a user's function is known again."""
_NAMES_SHOWN = 6
"""The feature names that a header lists, for a message. A checksum stands for the rest."""


@dataclass(frozen=True, eq=False)
class SavedRead:
    """A read whose results are not yet part of the sample or of a state."""

    results: list[Any]
    checksums: BlockChecksums

    @property
    def fingerprint(self) -> str:
        return self.checksums.fingerprint


_PARTS: dict[str, Any] = get_type_hints(Prepared)
FlatPrepared = make_dataclass(
    "FlatPrepared",
    [(f"{part}_{x.name}", Any, None) for part, kind in _PARTS.items() for x in fields(kind)],
)
"""`Prepared` as it is stored, with its parts' fields side by side, such as `sample_rows`."""


@dataclass(frozen=True, eq=False)
class SavedSample:
    """What all the reads before the solver found."""

    flat: Any
    edges: np.ndarray
    """The ends of the blocks that the checksums describe."""
    kernel_values: np.ndarray | None = None
    """A user's kernel is code, so it is not stored. It is known again by these values."""

    @classmethod
    def of(cls, prepared: Prepared, edges: tuple[int, ...]) -> Self:
        """The form to store, with some values of a user's kernel in place of the function."""
        flat = FlatPrepared(
            **{
                f"{part}_{k}": x
                for part in _PARTS
                for k, x in vars(getattr(prepared, part)).items()
            }
        )
        feature_map = prepared.core.feature_map
        if not (isinstance(feature_map, KernelMap) and callable(feature_map.kernel.function)):
            return cls(flat, np.array(edges))
        flat.core_feature_map = replace(
            feature_map, kernel=Kernel(CALLABLE, {}, feature_map.kernel.rowwise)
        )
        return cls(flat, np.array(edges), _probe(feature_map))

    def with_kernel(self, options: KernelOptions | None) -> Prepared | None:
        """What was prepared, with the user's kernel back in it. None if that is another one."""
        flat, feature_map = self.flat, self.flat.core_feature_map
        if self.kernel_values is not None:
            assert options is not None
            kernel = Kernel.of(options.function, options.params, feature_map.landmarks, np.ones(0))
            flat = replace(flat, core_feature_map=replace(feature_map, kernel=kernel))
            error = np.abs(_probe(flat.core_feature_map) - self.kernel_values).max()
            if not error <= 1e-9 * np.abs(self.kernel_values).max():
                return None
        parts = {
            part: kind(*(getattr(flat, f"{part}_{x.name}") for x in fields(kind)))
            for part, kind in _PARTS.items()
        }
        return Prepared(**parts)


def _probe(feature_map: KernelMap) -> np.ndarray:
    return feature_map.kernel(feature_map.landmarks[:_PROBED_LANDMARKS], feature_map.landmarks)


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
    """Every model's progress after one iteration, and the fingerprint of their data."""

    runs: list[Run]
    fingerprint: str


def _stored(cls: type, same: str, **renamed: str) -> StoredClass:
    """The layout of `cls`: fields in `same` keep their names, and `renamed` maps the others."""
    return StoredClass(cls, {name: name for name in same.split()} | renamed)


STORED = {
    # A remembered read
    "SavedRead": _stored(SavedRead, "results", marks="checksums"),
    "Marks": _stored(BlockChecksums, "counts", checksums="values"),
    "Survey": _stored(ColumnStatistics, "columns attributes sample rows first_bad"),
    "Shortlist": _stored(TopK, "rows scores size distinct"),
    "FarCandidates": _stored(FarCandidates, "rows radius moments", space="feature_map"),
    "Sketch": _stored(Sketch, "rows lengths products share"),
    "Findings": _stored(PassResult, "sums candidates"),
    "Products": _stored(Products, "StS StX ZS"),
    # The sample
    "SavedSample": _stored(SavedSample, "edges kernel_values", prepared="flat"),
    "Prepared": _stored(
        FlatPrepared,
        "",
        attributes="source_attributes",
        screen="source_row_filter",
        marks="source_checksums",
        reads="source_reads",
        n_rows="source_n_rows",
        n_weighted="moments_n_weighted",
        columns="moments_columns",
        attribute_moments="moments_attributes",
        budget="sample_budget",
        random="sample_rows",
        chances="sample_probabilities",
        far="sample_far",
        seed="sample_seed",
        sketch="sample_sketch",
        space="core_feature_map",
        tss="core_tss",
        captured="core_captured",
        predictor="core_predictor",
        predictions="core_predictions",
        grouping="mixer_grouping",
        group_sizes="mixer_group_sizes",
        draws="mixer_draws",
        outlier_rule="outliers_rule",
        ellipsoids="outliers_ellipsoids",
        outlier_counts="outliers_counts",
        wild_entries="outliers_wild_entries",
    ),
    "Attribute": _stored(Attribute, "name groups origin edges"),
    "Screen": _stored(RowFilter, "drop masked feature_names keep_gaps", policy="missing"),
    "Moments": _stored(Moments, "weight mean squares absent"),
    "AttributeMoments": _stored(AttributeMoments, "levels weight groups values"),
    "Budget": _stored(Budget, "random per_group far pool"),
    "Rows": _stored(Rows, "ids X z w keys trimmed"),
    "Grouping": _stored(Grouping, "levels cuts"),
    "RowDraws": _stored(RowDraws, "secret index by_values batch verbatim_keys placeholders"),
    "OutlierRule": _stored(OutlierRule, "A ridge cutoff", space="feature_map"),
    "Ellipsoids": _stored(Ellipsoids, "measures attributes by_group"),
    "Ellipsoid": _stored(Ellipsoid, "group centre whitening cutoff"),
    "Predictor": _stored(Predictor, "inputs levels coefficients intercept"),
    "LinearSpace": _stored(LinearMap, "centre factor ignores_gaps"),
    "KernelSpace": _stored(KernelMap, "centre inputs standardized kernel landmarks basis"),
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
    "Sums": _stored(Sums, "P Q ZS H group_sums filled"),
    "Search": _stored(Search, "directions limits size"),
    "GradientState": _stored(
        pgd_steps.GradientState, "members C A U ridge alpha beta sums S losses converged done"
    ),
    "Solution": _stored(Solution, "point ridge sums losses converged hull_gap"),
}


def new_header(data: Data, specs: Sequence[Spec], seed: int) -> Header:
    """The header that says which fit this is: its settings, and the outline of its data."""
    settings, each = _shared_settings(specs[0]), [_model_settings(spec) for spec in specs]
    settings |= {name: _one_or_all([model[name] for model in each]) for name in each[0]}
    settings["the number of models"] = len(specs)
    return Header(uuid.uuid4().hex, seed, plain(settings), _outline(data), __version__)


def resumed(specs: Sequence[Spec]) -> Sequence[Spec]:
    """Return the specs as they hold for their checkpoint, if they have begun one."""
    header = header_at(specs[0].run.checkpoint)
    return [x.with_params(**header.applied_to(x.params)) for x in specs] if header else specs


def check_same_fit(files: CheckpointFiles, ours: Header, *, seeded: bool) -> None:
    """Refuse a checkpoint of another fit. Unless it is `seeded`, any stored seed will do."""
    theirs = files.header
    settings = list(_differences(theirs.settings, ours.settings))
    if seeded:
        settings += _differences({"the seed": theirs.seed}, {"the seed": ours.seed})
    data = list(_differences(theirs.data, ours.data))
    if settings or data:
        what = " and ".join(["settings"] * bool(settings) + ["data"] * bool(data))
        raise InputError(
            f"The checkpoint at {files.folder} was made with other {what}: "
            f"{'; '.join(settings + data)}. {START_AFRESH}"
        )


def _differences(theirs: dict[str, Any], ours: dict[str, Any]) -> Iterator[str]:
    """Each entry of a stored header that differs from ours, as a phrase."""
    for name, value in theirs.items():
        if value != ours.get(name):
            yield f"{name} was {value} and is now {ours.get(name)}"


def _shared_settings(spec: Spec) -> dict[str, Any]:
    encoder, core, kernel = spec.encoder, spec.core, spec.core.kernel
    named = kernel if kernel and not callable(kernel.function) else None
    return {
        "standardize": encoder.scale or encoder.standardize,
        "missing": encoder.missing,
        "trim": core.trim,
        "whether trim is 'auto'": core.wild_rows,
        "accommodate": core.accommodate,
        "sensitive_kind": encoder.sensitive_kind,
        "bands": encoder.bands,
        "blind": core.blind,
        "kernel": named.function if named else kernel and "a callable",
        "kernel_params": named and named.params,
        "n_landmarks": kernel and kernel.n_landmarks,
    }


def _model_settings(spec: Spec) -> dict[str, Any]:
    model = spec.core
    return {
        "the number of archetypes": model.K,
        "fairness": None if model.paper_scale else model.strength,
        "lam": model.strength if model.paper_scale else None,
        "equalize": spec.mixer.equalize,
        "max_leak": spec.mixer.max_leak,
        "archetypoids": model.archetypoids,
        "enclose": model.enclose,
        "whether archetypes are given": bool(model.archetypes),
        "solver": model.solver,
        "init": model.init if isinstance(model.init, str) else _digest(model.init),
        "n_init": model.n_init or "auto",
        "max_iter": model.max_iter,
        "tol": model.tol,
    }


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if values.count(values[0]) == len(values) else values


def _outline(data: Data) -> dict[str, Any]:
    """What is known of the data without a read. The first read after a resume compares values."""
    names, weights = data.feature_names, data.feature_weights
    return {
        "the number of rows": int(data.X.shape[0]),
        "the number of features": int(data.X.shape[1]),
        "the precision": data.dtype.name,
        "the list of features": list(names[:_NAMES_SHOWN]) if names else None,
        "the checksum of the feature names": _digest(np.array(names)) if names else None,
        "the list of attributes": [column.name for column in data.attributes],
        "whether the attributes are floats": [bool(column.floats) for column in data.attributes],
        "the use of row weights": data.weights is not None,
        # Weights from a cosine differ in their last digit between machines.
        "the weighting of features": None if weights is None else _digest(np.float32(weights)),
        "the list of columns in log": list(data.log),
        "the list of codes in na": sorted(map(str, data.na.codes)),
        "whether a table's gaps were kept": data.provenance.has_gaps,
        "the masking of empty columns": data.mask_empty_columns,
    }


def _digest(values: Any) -> str:
    return f"#{hashlib.sha256(values.tobytes()).hexdigest()[:12]}"
