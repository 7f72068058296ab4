"""A view gives the plots and the report what they need of a fitted model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.estimators.base import Archetypes, result_of
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.summary import mixing, summary_of, undivided
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.numerics.kernels import KernelSpace
from fairaa_dask.records.rows import COEFFICIENTS, NoRows
from fairaa_dask.records.summary import Split, Summary

MOST_ARCHETYPES = 24
"""Where each has a panel of its own, only the most used are shown."""

_BLOCKS = 4
"""Without a summary, this many evenly spaced blocks of S are read, to keep the read small."""

_BLOCK_ROWS = 2_000
"""At most this many rows of each such block are drawn."""


@dataclass(frozen=True, eq=False)
class View:
    """A view wraps a fit's result, and answers the questions that several plots ask of it."""

    result: FitResult
    shareable: bool = False
    """Whether to use the stored summary, even while the sample's own rows are at hand."""

    @classmethod
    def of(cls, model: Any, *, shareable: bool = False) -> "View":
        """Make the view of an estimator, or raise unless it is a fitted one."""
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
        """The names of the grid's variables that can be drawn as maps."""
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
        """The numbers of the most used archetypes, in ascending order."""
        return sorted(np.argsort(-self.result.usage, kind="stable")[:MOST_ARCHETYPES].tolist())

    @property
    def which_archetypes(self) -> str:
        """A sentence for the note, if some are left out."""
        return f" The {MOST_ARCHETYPES} most used of {self.K} archetypes." * (
            self.K > MOST_ARCHETYPES
        )

    @cached_property
    def summary(self) -> Summary | None:
        """The summary of the data, or None if the result holds none that can be read."""
        return summary_of(self.result) if self.shareable else summary_of(self.result, bin_rows=1)

    def needed_summary(self) -> Summary:
        """Return the summary, or raise if there is none."""
        if self.summary is None:
            raise InputError(
                "This result holds no summary of the data that this release can read, and the "
                "plot needs one. Fit it again to store one."
            )
        return self.summary

    def feature_name(self, column: int) -> str:
        """Return a column's name, its cell's label on a grid, or else its number."""
        names = self.result.feature_names
        if names:
            return str(names[column])
        return self.grid.label(int(column)) if self.grid else f"feature {column}"

    def split(self, attribute: str | None) -> Split:
        """Return the mixtures split by the attribute of this name, or by the first.

        With no summary, an undivided split is made from a little of S.
        """
        if self.summary is None and attribute is None and self.has_mixtures:
            return self._stored_rows
        splits = self.needed_summary().splits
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
        """A sentence that says what a dot of a scatter plot stands for."""
        summary = self.summary
        if summary is None:
            return "Each dot is a row, out of a sample."
        if summary.bin_rows > 1:
            return f"Each dot is the centre of at least {summary.bin_rows} similar rows."
        drawn = len(summary.splits[0].projection.groups)
        whole = summary.complete and drawn == summary.sample_rows
        return "Each dot is a row." if whole else "Each dot is a row, out of a sample."

    @property
    def few_mixtures(self) -> str:
        """A sentence for the note, if S takes only the values of its cells."""
        leak = self.result.leak
        return f" The fair fit has only {leak.n_cells:,} different mixtures." if leak else ""

    @cached_property
    def _stored_rows(self) -> Split:
        """An undivided split, made from a few blocks of the stored S."""
        S = self.result.row_arrays().arrays[COEFFICIENTS]
        blocks = list(S.blocks) if hasattr(S, "blocks") else [S]
        chosen = np.unique(np.linspace(0, len(blocks) - 1, _BLOCKS).astype(int))
        S = np.vstack(
            [np.array(blocks[i][:: 1 + len(blocks[i]) // _BLOCK_ROWS], np.float64) for i in chosen]
        )
        division = undivided(len(S))
        fitted = mixing(S, np.ones(len(S)), division, bin_rows=1)
        fitted.means[:] = self.result.usage
        return Split(None, division.groups, 0, fitted, None, fitted.simplex)
