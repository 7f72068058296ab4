"""The three stages of a fitted model. A `FitResult` is all three, and a function asks for one.

Each stage saves and loads itself. The names of its arrays and attributes are the stored format.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fairaa_dask.fit.options import Spec
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.data import Provenance
from fairaa_dask.inputs.encoder.selection import log_columns
from fairaa_dask.inputs.encoder.wording import joined
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.mixers import MIXERS
from fairaa_dask.numerics.kernels import KernelMap
from fairaa_dask.numerics.model import Model
from fairaa_dask.records.accommodation import Accommodation, RivalRows
from fairaa_dask.records.grid import feature_names, flat_archetypes, read_grid
from fairaa_dask.records.hiding import Hiding
from fairaa_dask.records.leak import Leak
from fairaa_dask.records.model import add_model, read_model
from fairaa_dask.records.outliers import Outliers
from fairaa_dask.storage.codec import Record, from_json


@dataclass(frozen=True)
class Outcome:
    """The figures of a fit. The names are those of the JSON summary and of the result store."""

    rss: float
    tss: float
    explained_variance_ratio: float
    objective: float
    group_gap: float | None
    frank_wolfe_gap: float
    captured_variance: float | None
    n_iter: int
    n_passes: int
    converged: bool
    n_samples: int
    n_dropped: int
    n_filled: int
    seed: int
    fingerprint: str


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedStage:
    """What every stage knows of its fit."""

    spec: Spec
    """The estimator and the options of the fit, as a store holds them."""
    outcome: Outcome
    archetypes: np.ndarray
    """A = CX, of shape (K, d), in the data's own units."""
    attributes: tuple[Attribute, ...]

    def save_fit(self, record: Record) -> None:
        """Add the options and the figures to a record. The archetypes go last, with their grid."""
        record.attrs |= asdict(self.outcome) | {
            "estimator": self.spec.estimator,
            "params": self.spec.params,
            "attributes": [asdict(attribute) for attribute in self.attributes],
        }

    @staticmethod
    def load_fit(record: Record) -> dict[str, Any]:
        """Return this class's fields from a record."""
        attrs, params = record.attrs, record.attrs["params"]
        params |= {name: float(params[name]) for name in ("fairness", "lam") if params.get(name)}
        return {
            "spec": Spec.of(attrs["estimator"], params, stored=True),
            "outcome": from_json(Outcome, attrs),
            "archetypes": flat_archetypes(record),
            "attributes": tuple(from_json(Attribute, each) for each in attrs["attributes"]),
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedEncoder(FittedStage):
    """How the input became numbers, so that new rows are read alike and results get its labels."""

    feature_names: tuple[str, ...] | None
    grid: Grid | None
    provenance: Provenance
    deviations: np.ndarray | None = None
    """Each feature's standard deviation as it was read, of shape (d,), if it is known."""

    @property
    def log(self) -> tuple[int, ...]:
        """The features that were fitted as their signed logarithm."""
        names = self.feature_names or self.provenance.column_labels
        return log_columns(self.spec.encoder.log, names, self.archetypes.shape[1])

    @property
    def input_columns(self) -> Sequence[str] | None:
        """The names of the columns that the features are made of, if they have names."""
        encoder = self.provenance.encoder
        return (
            (encoder.order or encoder.columns)
            if encoder and encoder.categorical
            else self.feature_names
        )

    @property
    def not_features(self) -> list[str]:
        """The columns that the fit took for attributes and weights."""
        return [x for x in self.provenance.columns_beside if x not in (self.feature_names or ())]

    @property
    def weighted(self) -> bool:
        """Whether the rows had weights."""
        source = self.provenance
        return bool((source.weights_given or {}).get("sample_weight") or source.weights)

    @property
    def has_features(self) -> bool:
        """Whether the input's columns were features, and not the values of a kernel."""
        return not self.spec.core.precomputed

    def feature_name(self, column: int) -> str:
        """Return a feature's name, its grid point's label, or else its number."""
        if names := self.feature_names or (not self.grid and self.provenance.column_labels):
            return str(names[column])
        return self.grid.label(column) if self.grid else f"feature {column}"

    def save_encoder(self, record: Record) -> None:
        """Add to a record how the input was read."""
        source = self.provenance
        record.add_notes(
            named=source.columns_beside
            and {"sensitive": source.sensitive, "weights": source.weights},
            weights=source.weights_given,
            column_labels=source.column_labels,
            times=source.times,
            table=source.table,
            conversion=source.conversion,
        )
        if self.deviations is not None:
            record.add("feature_deviation", "feature", self.deviations)

    @staticmethod
    def load_encoder(record: Record) -> dict[str, Any]:
        """Return this stage's own fields from a record."""
        notes, grid = record.attrs["notes"], read_grid(record)
        named, deviations = notes.get("named", {}), record.variables.get("feature_deviation")
        return {
            "feature_names": feature_names(record, grid),
            "grid": grid,
            "provenance": Provenance.named(
                named.get("sensitive", ()),
                named.get("weights"),
                weights_given=notes.get("weights"),
                column_labels=tuple(notes.get("column_labels", ())) or None,
                times=tuple(notes.get("times", ())),
                table=notes.get("table"),
                conversion=notes.get("conversion"),
            ),
            "deviations": deviations and deviations.values,
        }

    def describe_encoder(self) -> dict[str, str]:
        """Say, under a few headings, what was done to the values."""
        said, outcome, options = {}, self.outcome, self.spec.encoder
        if options.scale:
            said["scale"] = "each variable counts once (`scale='none'` keeps the units)"
        if outcome.n_dropped or outcome.n_filled:
            ignored = options.missing == "ignore"
            fate = "left out of the error (see `missing`)" if ignored else "filled"
            counts = {"rows dropped": outcome.n_dropped, f"values {fate}": outcome.n_filled}
            said["missing values"] = ", ".join(f"{n:,} {what}" for what, n in counts.items() if n)
        return said


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedCore(FittedStage):
    """What the solver found."""

    model: Model
    C: csr_array
    """Of shape (K, n), over all the rows of the source."""
    loss: np.ndarray
    outliers: Outliers | None = None
    """The rows that were set aside, if any were."""
    accommodation: Accommodation | None = None
    rival_rows: RivalRows | None = None
    """For archetypoids, how well other rows would have served."""

    @property
    def fair(self) -> bool:
        """Whether the solver was fair to any attribute, which at a strength of 0 it is not."""
        return bool(self.model.fairness.design.levels)

    @property
    def penalty(self) -> float | None:
        """The strength of the fairness penalty, or None under the constraint ZS = 0."""
        return self.spec.core.strength if self.spec.core.strength < np.inf else None

    @property
    def in_kernel_space(self) -> bool:
        return isinstance(self.model.feature_map, KernelMap)

    @property
    def has_members(self) -> bool:
        """Whether the archetypes are weighted means of rows, and neither given nor enclosing."""
        return self.spec.core.has_members

    @property
    def has_real_rows(self) -> bool:
        """Whether each archetype is one row of the data."""
        return self.spec.core.archetypoids

    def save_core(self, record: Record) -> None:
        """Add the model to a record, with C as a list of its entries."""
        members = self.C.tocoo()
        record.add("member_archetype", "member_index", members.row.astype(np.int64))
        record.add("member_row", "member_index", members.col.astype(np.int64))
        record.add("member_weight", "member_index", members.data)
        record.add("loss", "iteration", self.loss)
        record.add_notes(
            outliers=self.outliers, accommodation=self.accommodation, rival_rows=self.rival_rows
        )
        add_model(record, self.model, MIXERS)

    @staticmethod
    def load_core(record: Record) -> dict[str, Any]:
        """Return this stage's own fields from a record."""
        members = record["member_weight"], (record["member_archetype"], record["member_row"])
        shape = len(record["archetype"]), record.attrs["n_samples"] + record.attrs["n_dropped"]
        return {
            "model": read_model(record, MIXERS),
            "C": csr_array(members, shape),
            "loss": record["loss"],
            "outliers": record.note("outliers", Outliers),
            "accommodation": record.note("accommodation", Accommodation),
            "rival_rows": record.note("rival_rows", RivalRows),
        }

    def describe_core(self) -> dict[str, str]:
        """Say, under a few headings, how well the model fits, and in which space."""
        outcome = self.outcome
        said = {"explained variance": f"{outcome.explained_variance_ratio:.2%}"}
        if outcome.group_gap is not None:
            said["group gap"] = f"{outcome.group_gap:.2g} (between mean mixtures)"
        if isinstance(feature_map := self.model.feature_map, KernelMap):
            params = "".join(f", {name} = {x:.4g}" for name, x in feature_map.kernel.params.items())
            said["kernel"] = f"{feature_map.kernel.function}{params}"
            said["landmarks"] = (
                f"{len(feature_map.centre):,}, which capture {outcome.captured_variance:.1%}"
            )
        return said


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedMixer(FittedStage):
    """What the final mixtures are like, and what they reveal. The mixer itself is the model's."""

    usage: np.ndarray
    """The mean of S over all rows, of shape (K,)."""
    group_shares: np.ndarray
    """For each group of each attribute in turn, its share of the weight."""
    group_means: np.ndarray
    """Each such group's mean of S, of shape (groups, K), or NaN for a tiny group."""
    leak: Leak | None = None
    """What the mixtures reveal, if the fit had a bound on that."""
    hiding: Hiding | None = None
    """What they were measured to reveal, if `equalize` was "auto"."""

    @property
    def mixer_cost(self) -> float:
        """The explained variance ratio of the solver's mixtures, less that of the final ones."""
        stated = self.leak or self.hiding
        return stated.cost if stated else 0.0

    @property
    def needed_attributes(self) -> tuple[Attribute, ...]:
        """The attributes that a row's mixture depends on: none in a plain or a blind model."""
        return self.attributes if self.spec.fair and not self.spec.core.blind else ()

    def save_mixer(self, record: Record) -> None:
        """Add the figures of the final mixtures to a record."""
        record.add("usage", "archetype", self.usage)
        record.add("group_share", "group_index", self.group_shares)
        record.add("group_mean", "group_index archetype", self.group_means)
        record.add_notes(leak=self.leak, hiding=self.hiding)

    @staticmethod
    def load_mixer(record: Record) -> dict[str, Any]:
        """Return this stage's own fields from a record."""
        return {
            "usage": record["usage"],
            "group_shares": record["group_share"],
            "group_means": record["group_mean"],
            "leak": record.note("leak", Leak),
            "hiding": record.note("hiding", Hiding),
        }

    def describe_mixer(self) -> str:
        """Say in a sentence which attributes the fit was fair to, and how strongly."""
        core, names = self.spec.core, joined(each.name for each in self.attributes)
        if not core.fair and self.attributes:
            return f"This is plain archetypal analysis, which hides nothing. Figures go by {names}."
        if not core.fair:
            return "No `sensitive_features` was given, so this is plain archetypal analysis."
        if self.hiding:
            return self.hiding.sentence()
        if self.leak:
            blind = ", blind" * core.blind
            return f"Bounding the leak of {names}{blind}, with max_leak = {self.leak.max_leak:g}."
        stated = f"with {'lam' if core.paper_scale else 'fairness'} = {core.strength:g}"
        strength = "as a strict constraint" if core.strength == np.inf else stated
        by = f"a prediction of {names}" if core.blind else names
        return f"Aiming at equal mean mixtures by {by}, {strength}."
