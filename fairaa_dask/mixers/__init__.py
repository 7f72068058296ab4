"""The mixers, each of which is one way to turn a row and its group into its mixture."""

from collections.abc import Callable

import numpy as np

from fairaa_dask.inputs.data import MAX_SLAB_ROWS
from fairaa_dask.mixers.cells import CellMixer
from fairaa_dask.mixers.cells.fallback import FallbackCells
from fairaa_dask.mixers.simplex import EqualMeans, Plain
from fairaa_dask.mixers.transport import Transport
from fairaa_dask.numerics.model import Mixer, Model
from fairaa_dask.numerics.rows import Rows

MIXERS: dict[str, type[Mixer]] = {
    "plain": Plain,
    "means": EqualMeans,
    "transport": Transport,
    "cells": CellMixer,
    "fallback_cells": FallbackCells,
}
"""Each mixer by the name under which it is stored."""


def mixer_of(model: Model) -> Mixer:
    """The model's own mixer, or else the one that gives the solver's mixtures."""
    return model.mixer or (EqualMeans() if model.fairness.design.levels else Plain())


def mixture_function(model: Model) -> Callable[[Rows], np.ndarray]:
    """Return the function from rows to their S, of shape (rows, K), for one thread to use.

    Every S that a user sees comes from here: that of `transform`, of the audit and of the plots.
    """
    mix = mixer_of(model).apply(model)

    def mixtures(rows: Rows) -> np.ndarray:
        S = np.empty((len(rows), len(model.A)))
        for start in range(0, len(rows), MAX_SLAB_ROWS):
            at = slice(start, start + MAX_SLAB_ROWS)
            S[at] = mix(rows[at])
        return S

    return mixtures
