"""A fitted model as the plots see it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.estimators.base import Archetypes, result_of
from fairaa_dask.fit import summary as profile_groups
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.summary import summary_of
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.numerics.kernels import KernelSpace
from fairaa_dask.records.rows import COEFFICIENTS, NoRows
from fairaa_dask.records.summary import Split, Summary

MOST_ARCHETYPES = 24
"""Where each has a panel of its own, only the most used are shown."""

_BLOCKS, _BLOCK_ROWS = 4, 2_000


@dataclass(frozen=True, eq=False)
class View:
    result: FitResult
    shareable: bool = False
    """Whether to use the stored summary, even while the sample's own rows are at hand."""

    @classmethod
    def of(cls, model: Any, *, shareable: bool = False) -> "View":
        if not isinstance(model, Archetypes):
            raise InputTypeError(
                f"This needs a fitted model, not a {type(model).__name__}. "
                "Open a result with load(path), or take one from a sweep with its model(k)."
            )
        if not hasattr(model, "archetypes_"):
            raise InputError(f"This {type(model).__name__} is not fitted yet: call fit first.")
        return cls(result_of(model), shareable)

    @property
    def K(self) -> int:
        return len(self.result.archetypes)

    @property
    def fair(self) -> bool:
        return bool(self.result.model.fairness.design.levels)

    @property
    def grid(self) -> Grid | None:
        return self.result.grid

    @property
    def mapped_fields(self) -> list[str]:
        on_grid = self.grid.fields if self.grid and not self.grid.feature_names else ()
        return [field.name for field in on_grid if field.dims]

    @property
    def only_maps(self) -> bool:
        """Whether every feature is a cell of a map, so that a list of features would say little."""
        return self.grid is not None and len(self.mapped_fields) == len(self.grid.fields)

    @property
    def kernel(self) -> bool:
        return isinstance(self.result.model.space, KernelSpace)

    @property
    def shown_archetypes(self) -> list[int]:
        return sorted(np.argsort(-self.result.usage, kind="stable")[:MOST_ARCHETYPES].tolist())

    @property
    def which_archetypes(self) -> str:
        """A sentence for the note, if some are left out."""
        return f" The {MOST_ARCHETYPES} most used of {self.K} archetypes." * (
            self.K > MOST_ARCHETYPES
        )

    @cached_property
    def profile(self) -> Summary | None:
        return summary_of(self.result) if self.shareable else summary_of(self.result, bin_rows=1)

    def needed_profile(self) -> Summary:
        if self.profile is None:
            raise InputError(
                "This result holds no summary of the data that this release can read, and the "
                "plot needs one. Fit it again to store one."
            )
        return self.profile

    def feature_name(self, column: int) -> str:
        names = self.result.feature_names
        if names:
            return str(names[column])
        return self.grid.label(int(column)) if self.grid else f"feature {column}"

    def split(self, attribute: str | None) -> Split:
        """By the attribute of this name, or by the first. With no summary, from a little of S."""
        if self.profile is None and attribute is None and self.has_mixtures:
            return self._stored_rows
        splits = self.needed_profile().splits
        for split in splits:
            if attribute in (None, split.name):
                return split
        known = ", ".join(repr(split.name) for split in splits if split.name is not None)
        raise InputError(
            f"There is no summary by {attribute!r}. This model has {known or 'no attribute'}."
        )

    @property
    def has_mixtures(self) -> bool:
        return not isinstance(self.result.rows, NoRows)

    @property
    def dots(self) -> str:
        """What a dot of a scatter stands for."""
        profile = self.profile
        if profile is None:
            return "Each dot is a row, out of a sample."
        if profile.bin_rows > 1:
            return f"Each dot is the centre of at least {profile.bin_rows} similar rows."
        drawn = len(profile.splits[0].projection.groups)
        whole = profile.complete and drawn == profile.sample_rows
        return "Each dot is a row." if whole else "Each dot is a row, out of a sample."

    @cached_property
    def _stored_rows(self) -> Split:
        S = self.result.row_arrays().arrays[COEFFICIENTS]
        blocks = list(S.blocks) if hasattr(S, "blocks") else [S]
        chosen = np.unique(np.linspace(0, len(blocks) - 1, _BLOCKS).astype(int))
        S = np.vstack(
            [np.array(blocks[i][:: 1 + len(blocks[i]) // _BLOCK_ROWS], np.float64) for i in chosen]
        )
        division = profile_groups.undivided(len(S))
        mixing = profile_groups.mixing(S, np.ones(len(S)), division, bin_rows=1)
        mixing.means[:] = self.result.usage
        return Split(None, division.groups, 0, mixing, None, mixing.simplex)
