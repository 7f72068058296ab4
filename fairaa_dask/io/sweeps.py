"""The layout of a sweep, in memory and in its store. These names are the stored format.

dimensions   k; fairness or lam; attribute (if audited); archetype (if stability was measured)
root         the variables of `MEANINGS`
cells/NAME   each cell's model, as a result store that holds no S
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import zarr

from fairaa_dask.errors import FairAAError
from fairaa_dask.io.results import RESULT, RowArrays
from fairaa_dask.io.stores import create_subgroup, marks, seal

SWEEP = "sweep"
"""The kind of store."""

CELLS = "cells"

STRENGTHS = ("fairness", "lam")
"""A sweep has one of these as its second dimension. A plain sweep has fairness = [0]."""

MEANINGS = {
    "k": "number of archetypes",
    "fairness": "strength: 0 is plain, and inf is the constraint ZS = 0",
    "lam": "strength, as the paper's lambda",
    "attribute": "sensitive attribute",
    "archetype": "archetype",
    # (k, strength)
    "cell": "name of the model's group under cells/",
    "explained_variance_ratio": "explained variance, 1 - RSS/TSS",
    "rss": "residual sum of squares",
    "objective": "RSS plus the penalty",
    "group_gap": "largest difference between a group's mean of S and the overall mean",
    "converged": "whether the fit converged",
    "n_iter": "iterations over all rows",
    "n_passes": "reads of X until this cell was done",
    # (strength)
    "elbow_k": "k at the elbow of the error curve, or NaN if it has none",
    # (k, strength, archetype)
    "movement": "mean movement of each archetype under resampling, measured on the sample, "
    "in units of the rows' RMS distance from their mean",
    # (k, strength, attribute)
    "verdict": "the audit's verdict",
    "linear_score": "held-out score of the linear probe on S",
    "linear_score_low": "lower end of its 95% interval",
    "linear_score_high": "upper end of its 95% interval",
    "trees_score": "held-out score of the tree probe on S",
    "trees_score_low": "lower end of its 95% interval",
    "trees_score_high": "upper end of its 95% interval",
    "mmd": "squared MMD between the groups' rows of S",
    "logistic_accuracy": "accuracy of logistic regression on S",
    # (attribute)
    "measure": "what the probes' scores are",
    "chance": "score of a reader who guesses",
    "linear_score_X": "held-out score of the linear probe on X",
    "trees_score_X": "held-out score of the tree probe on X",
}


def cell_name(k: int, strength: str, value: float) -> str:
    return f"k{k}-{strength}-{repr(float(value)).removesuffix('.0')}"


@contextmanager
def writing_cell(sweep: zarr.Group, name: str, attrs: Mapping[str, Any]) -> Iterator[zarr.Group]:
    """Give a group for one model, and then seal it as a result store of its own."""
    cells = sweep[CELLS] if CELLS in sweep else create_subgroup(sweep, CELLS, {})
    assert isinstance(cells, zarr.Group)
    no_rows: dict[str, Any] = {"row_arrays": [], "sensitive_arrays": []}
    group = create_subgroup(cells, name, {**marks(RESULT), **attrs, **no_rows})
    yield group
    seal(group)


class _NotStored(FairAAError, AttributeError):
    """Also an AttributeError, so that tools which list an estimator's attributes pass over it."""


class _Absent(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        raise _NotStored(
            "This model holds no S, since it comes from a sweep's store or from a pickle. Get S "
            "from its transform method, or from fairaa transform."
        )


class NoRows(RowArrays):
    """The row arrays of a model that holds no S, such as a stored cell of a sweep."""

    def __init__(self) -> None:
        super().__init__(_Absent(), on_driver=True)

    def without_sensitive(self) -> RowArrays:
        return self
