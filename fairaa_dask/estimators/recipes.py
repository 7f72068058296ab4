"""How to read a table in a model's terms."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.fit.result import FitResult
from fairaa_dask.io.tables import Recipe
from fairaa_dask.io.tables.options import Missing
from fairaa_dask.io.tables.recipe import Attribute, Form
from fairaa_dask.io.tables.verdict import ArrayNames
from fairaa_dask.numerics.landmarks import KernelSpace


def recipe_for(result: FitResult, columns: Sequence[str]) -> Recipe:
    """The remembered recipe, or one that serves a model which was not fitted on a table."""
    if result.provenance.table:
        return Recipe.from_json(result.provenance.table)
    d, space = result.archetypes.shape[1], result.model.space
    if len(names := result.feature_names or tuple(columns)) != d:
        raise InputError(
            f"The model's {d:,} features have no names, so they cannot be found in a table. "
            "List the columns that hold them, in order, with --columns."
        )
    centre = (space.inputs if isinstance(space, KernelSpace) else space).centre
    arrays = ArrayNames()
    return Recipe(
        form=Form(None, None, None, None, (), ()),
        numeric=names,
        categorical=(),
        dtype="float64",
        missing=cast(Missing, result.reading.missing),
        fill=tuple(np.nan_to_num(centre).tolist()),
        sensitive=tuple(
            Attribute(
                arrays.take(each.name),
                each.name,
                "groups" if each.groups else "continuous",
                each.groups or (),
            )
            for each in result.attributes
        ),
        id=None,
        weights=None,
    )
