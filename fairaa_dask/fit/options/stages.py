"""One frozen configuration for each stage of a fit, and for reading rows after it."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder.selection import log_columns
from fairaa_dask.inputs.known_archetypes import KnownArchetypes
from fairaa_dask.numerics.kernels import PRECOMPUTED
from fairaa_dask.storage.locations import Location

DROPPING = ("ignore", "drop")
"""The values of `missing` that leave out a row which cannot be used."""
BY_INPUT = "by the kind of input"
"""The value of `missing` that the user did not give, until `Spec.for_data` has chosen one."""


@dataclass(frozen=True, kw_only=True)
class EncoderOptions:
    """How the input becomes numbers, group codes and identities."""

    standardize: bool
    scale: str | None
    """With "auto" each variable counts once, so a category's one-hot columns share one factor."""
    missing: str
    log: tuple[Any, ...]
    na: tuple[Any, ...]
    categorical: tuple[Any, ...]
    ordinal: Mapping[str, Sequence[Any]]
    as_is: tuple[Any, ...]
    id: tuple[Any, ...]
    use_rep: str | None
    n_components: int | None
    unseen: str
    sensitive_kind: str | dict[str, str]
    bands: dict[str, tuple[float, ...]]
    """The edges that the user gave to continuous attributes, by their names."""
    infers: bool
    """Whether a table's defaults apply, and a feature that is an attribute is left out."""

    @property
    def scaled(self) -> bool:
        """Whether the columns are brought to unit variance, in either way."""
        return self.standardize or self.scale is not None

    def components_of(self, use_rep: str | None) -> int | None:
        """Return `n_components` if `use_rep` names the matrix that was fitted, and else None."""
        ours, theirs = ((x or "").removeprefix("obsm/") for x in (self.use_rep, use_rep))
        return self.n_components if ours == theirs else None

    def applied_to(self, data: Data) -> Data:
        """Return the data, read with the codes in `na` as gaps and `log` as logarithms."""
        data = data.with_na(self.na)
        if not self.log:
            return data
        if data.grid:
            raise InputError("`log` names columns of a table. Take a grid's logarithm first.")
        names = data.feature_names or data.provenance.column_labels
        columns = log_columns(self.log, names, data.X.shape[1])
        if (blocks := data.provenance.one_hot) and columns[-1] >= blocks[0].start:
            raise InputError("`log` is for numeric features, and not for one-hot ones.")
        return replace(data, log=columns)


@dataclass(frozen=True)
class KernelOptions:
    """A kernel by name or as a function, with its parameters and its number of landmarks."""

    function: Any
    params: dict[str, Any]
    n_landmarks: int | None


@dataclass(frozen=True, eq=False, kw_only=True)
class CoreOptions:
    """How the numbers become archetypes and multipliers."""

    K: int
    fair: bool
    fairness: float | None
    lam: float | None
    blind: bool
    kernel: KernelOptions | None
    trim: float
    wild_rows: bool
    """Whether a row that alone holds most of a column's variance is set aside: trim="auto"."""
    accommodate: float | None
    """The share of each group to fit, which is the nearest by Mahalanobis distance."""
    archetypoids: bool
    enclose: bool
    archetypes: KnownArchetypes | None
    """If the user knows them. `Spec.with_start_for` puts their values in `init`."""
    solver: str
    init: str | np.ndarray
    init_labels: tuple[str, ...] | None
    """The labels of the columns of `init`, if it was a frame."""
    n_init: int | None
    max_iter: int
    tol: float

    @property
    def strength(self) -> float:
        """`lam` or `fairness`. It is 0 for a plain model, and ∞ for the constraint ZS = 0."""
        given = self.fairness if self.lam is None else self.lam
        return (np.inf if self.fair else 0.0) if given is None else given

    @property
    def paper_scale(self) -> bool:
        """Whether `strength` is the paper's λ, rather than `fairness`."""
        return self.lam is not None and self.lam < np.inf

    @property
    def has_members(self) -> bool:
        """Whether the archetypes are made of rows. Otherwise C is empty."""
        return not (self.enclose or self.archetypes)

    @property
    def sets_share_aside(self) -> bool:
        """Whether some rows will be outliers, whatever the data are."""
        return bool(self.trim) or (self.accommodate or 1.0) < 1

    @property
    def precomputed(self) -> bool:
        """Whether X is a kernel matrix, whose columns are no features."""
        return self.kernel is not None and self.kernel.function == PRECOMPUTED


@dataclass(frozen=True, kw_only=True)
class MixerOptions:
    """How a row and its group become its final mixture."""

    equalize: str
    """It is "auto" only if no other setting decides the mixtures, and otherwise "means"."""
    asks_for_means: bool
    """Whether the user said `equalize="means"`, rather than something that implies it."""
    max_leak: float | None

    @property
    def counts_groups(self) -> bool:
        """Whether the mixer works on the crossed groups, and needs their sizes over all rows."""
        return self.max_leak is not None

    @property
    def is_random(self) -> bool:
        """Whether the mixer may use the rows' random numbers."""
        return self.counts_groups or self.equalize == "auto"


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a fit is carried out, and what it keeps."""

    verbose: bool
    work_dir: Location | None
    checkpoint: Location | None
    keep_errors: bool
    random_state: Any

    @property
    def seeded(self) -> bool:
        """Whether the user gave the seed itself."""
        return isinstance(self.random_state, numbers.Integral)

    def draw_seed(self) -> int:
        """Return the whole number that fixes a fit. Unless it is `seeded`, each call draws one."""
        if self.seeded:
            return int(self.random_state)
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return int((self.random_state or np.random).randint(2**31 - 1))


@dataclass(frozen=True)
class ReadOptions:
    """The settings that still matter after the fit, when rows are read."""

    missing: str
    work_dir: Location | None
    verbose: bool
    kernel: Any
    """The user's kernel, which a loaded model needs again if it is a function."""
    unseen: str = "error"
    keep_errors: bool = False
