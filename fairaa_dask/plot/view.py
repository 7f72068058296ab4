"""A view gives the plots and the report what they need of a fitted model."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairaa_dask.errors import DataWarning, InputError, InputTypeError
from fairaa_dask.estimators.base import Archetypes, result_of
from fairaa_dask.fit.mixtures import Mixtures
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.summary import mixing, summary_of, undivided
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.interpretation.fitted_rows import fit_weights
from fairaa_dask.plot import means
from fairaa_dask.plot.coordinates import Coordinate, coordinate_of, coordinates, sample_axes
from fairaa_dask.records.rows import COEFFICIENTS, NoRows, with_mixtures
from fairaa_dask.records.summary import Bins, Split, Summary, corners

MOST_ARCHETYPES = 24
"""Where each has a panel of its own, only the most used are shown."""

NORTHWARD, EASTWARD = ("lat", "latitude", "y"), ("lon", "longitude", "x")
"""The usual names of the dimensions that run up and across a map."""

_BLOCKS = 4
"""Dots from the stored S come from this many evenly spaced blocks, to keep the read small."""


WEIGHTED = " Rows count by their weights."
USAGE = "The percentage beside an archetype is its share of the average row's mixture."


def is_name(attribute: Any) -> bool:
    """Tell whether a plot's `attribute` means one of the fit's, and is not the rows' labels."""
    return attribute is None or isinstance(attribute, str)


@dataclass(frozen=True, eq=False)
class View:
    """A view wraps a fit's result, and answers the questions that several plots ask of it."""

    result: FitResult
    shareable: bool = False
    """Whether to use the stored summary, even while the sample's own rows are at hand."""
    real_dots: bool = False
    """Whether dots are to be single rows even so. A loaded result reads a little of S for them."""
    weights: Any = None
    """The user's weights for the means that are read from S, in place of the fit's."""

    @classmethod
    def of(
        cls, model: Any, *, shareable: bool = False, real_dots: bool = False, weights: Any = None
    ) -> "View":
        """Make the view of an estimator, or raise unless it is a fitted one."""
        if not isinstance(model, Archetypes):
            raise InputTypeError(
                f"This needs a fitted model, not a {type(model).__name__}. "
                "Open a result with load(path), or take one from a sweep with its model(k)."
            )
        if not hasattr(model, "archetypes_"):
            raise InputError(f"This {type(model).__name__} is not fitted yet: call fit first.")
        return cls(result_of(model), shareable, real_dots, weights)

    @property
    def K(self) -> int:
        return len(self.result.archetypes)

    @property
    def fair(self) -> bool:
        return self.result.fair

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
        """Whether every feature is a grid point, so that a list of features would say little."""
        return self.grid is not None and len(self.mapped_fields) == len(self.grid.fields)

    @property
    def kernel(self) -> bool:
        return self.result.in_kernel_space

    @property
    def shown_archetypes(self) -> list[int]:
        """The numbers of the most used archetypes, in ascending order."""
        return sorted(np.argsort(-self.result.usage, kind="stable")[:MOST_ARCHETYPES].tolist())

    @property
    def names(self) -> dict[int, str]:
        """The shown archetypes' names by number, which is empty if they have none."""
        names = self.result.names
        return {k: names[k] for k in self.shown_archetypes} if names else {}

    @property
    def which_archetypes(self) -> str:
        """A sentence for the note, if some are left out."""
        return f" The {MOST_ARCHETYPES} most used of {self.K} archetypes." * (
            self.K > MOST_ARCHETYPES
        )

    @cached_property
    def summary(self) -> Summary | None:
        """The summary of the data, or None if the result holds none that can be read."""
        binned = self.shareable and not self.real_dots
        return summary_of(self.result) if binned else summary_of(self.result, bin_rows=1)

    def needed_summary(self) -> Summary:
        """Return the summary, or raise if there is none."""
        if self.summary is None:
            raise InputError(
                "This result holds no summary of the data that this release can read, and the "
                "plot needs one. Fit it again to store one."
            )
        return self.summary

    def feature_name(self, column: int) -> str:
        """Return a column's name, its grid point's label, or else its number."""
        return self.result.feature_name(int(column))

    def split(self, attribute: Any) -> Split:
        """Return the mixtures split by the attribute of this name, by the first, or by labels.

        With no summary, an undivided split is made from a little of S.
        """
        if not is_name(attribute):
            return self.grouped(attribute, "attribute").split()
        self.refuse_weights()
        if attribute is None and self.summary is None and self.has_mixtures:
            return self._undivided
        splits = self.needed_summary().splits
        for split in splits:
            if attribute in (None, split.name):
                return split
        known = ", ".join(repr(split.name) for split in splits if split.name is not None)
        raise InputError(
            f"There is no summary by {attribute!r}. This model has {known or 'no attribute'}. "
            "For any other column, give its values."
        )

    def refuse_weights(self) -> None:
        """Raise if weights were given for figures that the fit has made with its own."""
        if self.weights is not None:
            raise InputError(
                "The figures by an attribute's name have the fit's own weights. To use "
                "`sample_weight`, give each row's group in place of the name."
            )

    def grouped(self, labels: Any, argument: str) -> means.Grouped:
        """Read S once, and return it by the `labels` that the user gave as this `argument`."""
        self.need_mixtures()
        return means.grouped(
            self.result, coordinate_of(self.result, labels, argument), self.weights
        )

    @property
    def has_mixtures(self) -> bool:
        return not isinstance(self.result.rows, NoRows)

    def need_mixtures(self) -> None:
        """Raise if the result holds no S."""
        if not self.has_mixtures:
            raise InputError(
                "This plot needs S, and a model from a sweep's store or from a pickle holds none. "
                "Fit that model by itself, or open its own result."
            )

    @property
    def reads_data(self) -> bool:
        """Whether S is computed on demand, so that a plot which reads it also reads X."""
        return isinstance(self.result.rows, Mixtures) and not self.result.rows.in_memory

    @property
    def series_axis(self) -> str | None:
        """The name of the rows' time, or else of a grid's only sample coordinate."""
        known, dims = coordinates(self.result), self.grid.sample_dims if self.grid else ()
        numeric = [name for name in (*dims, *known) if name in known and known[name].is_number]
        times = [name for name in numeric if known[name].is_time]
        return next(iter(times or [name for name in numeric if dims == (name,)]), None)

    @property
    def has_series(self) -> bool:
        """Whether `series` applies without being told what to plot against."""
        return self.series_axis is not None and self.K > 1

    @property
    def mapped_samples(self) -> list[Coordinate]:
        """The two sample dimensions over which S is a map, or none."""
        usable = [x for x in sample_axes(self.result) if x.is_number and not x.is_time]
        usable.sort(key=lambda axis: axis.name.lower() in NORTHWARD + EASTWARD)
        return usable[-2:] if len(usable) > 1 and self.has_mixtures else []

    @property
    def has_mixture_maps(self) -> bool:
        return bool(self.mapped_samples) and self.K > 1

    @property
    def attributes_with_means(self) -> list[str]:
        """The attributes by which `composition` applies without a read."""
        splits = self.summary.splits if self.summary else ()
        return [split.name for split in splits if split.name and split.groups[0].colour is not None]

    @property
    def weighting(self) -> str:
        """Say for a note how rows count in means over S, and warn if the weights are lost."""
        outliers = " Outliers count too." * bool(self.result.outliers)
        if self.weights is not None or fit_weights(self.result) is not None:
            return WEIGHTED + outliers
        if not self.result.weighted:
            return outliers
        text = "The fit had weights, which its result does not hold: rows count equally."
        warnings.warn(
            f"{text} To weigh them, give the plot `sample_weight`.", DataWarning, stacklevel=2
        )
        return f" {text}{outliers}"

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
    def reads_dots(self) -> bool:
        """Whether the simplex takes this fit's dots from the stored S, in place of the summary."""
        binned = self.summary is not None and self.summary.bin_rows > 1
        return self.real_dots and binned and self.has_mixtures

    def stored_dots(self, split: Split) -> Bins:
        """Return some rows of S on the simplex. Their group is −1 unless the store has it."""
        rows = self.result.row_arrays(sensitive=True)
        S = self._some_rows[COEFFICIENTS]
        groups = np.full(len(S), -1 if split.name else 0)
        for name in rows.sensitive:
            attrs = rows.attrs[name]
            if attrs.get("long_name") == split.name and "labels" in attrs:
                places = {group.label: i for i, group in enumerate(split.groups)}
                pool = len(places) - 1 if split.groups[-1].colour is None else -1
                known = [places.get(str(label), pool) for label in attrs["labels"]]
                groups = np.array(known)[self._some_rows[name]]
        return Bins(S @ corners(self.K), np.ones(len(S)), groups)

    @property
    def few_mixtures(self) -> str:
        """A sentence for the note, if S takes only the values of a tree's leaves."""
        leak = self.result.leak
        return f" The fair fit has only {leak.n_cells:,} different mixtures." if leak else ""

    @cached_property
    def _some_rows(self) -> dict[str, np.ndarray]:
        """S and any stored attributes of a random few rows, out of a few blocks."""
        rows, rng = self.result.row_arrays(sensitive=True), np.random.default_rng(0)
        S = rows.arrays[COEFFICIENTS]
        edges = np.cumsum([0, *S.chunks[0]] if hasattr(S, "chunks") else [0, len(S)])
        blocks = np.unique(np.linspace(0, len(edges) - 2, _BLOCKS).astype(int))
        sizes = np.diff(edges)[blocks]
        counts = np.minimum(sizes, means.DOTS * sizes // sizes.sum())
        drawn = zip(edges[blocks], sizes, counts, strict=True)
        at = np.sort(np.concatenate([x + rng.choice(n, m, replace=False) for x, n, m in drawn]))
        names = COEFFICIENTS, *rows.sensitive
        return with_mixtures({name: np.asarray(rows.arrays[name][at]) for name in names})

    @cached_property
    def _undivided(self) -> Split:
        """An undivided split, made from a few rows of the stored S."""
        S = self._some_rows[COEFFICIENTS].astype(np.float64)
        division = undivided(len(S))
        fitted = mixing(S, np.ones(len(S)), division, bin_rows=1)
        fitted.means[:] = self.result.usage
        return Split(None, division.groups, 0, fitted, None, fitted.simplex)
