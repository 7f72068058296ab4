"""The tree whose leaves hold all groups alike. Here are a row's coordinates, and sums by leaf."""

import numpy as np

from fairaa_dask.numerics.compiled import Integers, Matrix, OutMatrix, Vector, kernel

_OWN_SHARE = 0.3
"""The share of a row itself in its coordinates. The rest is its mixture's point, sA, which alone
would not separate the rows that sit on one archetype. On new rows of Adult, shares of 0.1, 0.6 and
1 explain no more, and refitting the archetypes to the final mixtures gains under 0.01."""


@kernel(eager=True)
def blend(fitted: Matrix, own: Matrix) -> np.ndarray:
    """The coordinates, (rows, r), on which leaves are cut, from those of each row's sA and its own.

    A row counts as no farther than 1 from its sA, so that wild values cannot claim the splits.
    """
    V = np.empty(fitted.shape, np.float32)
    for i in range(len(V)):
        length = 0.0
        for j in range(own.shape[1]):
            offset = own[i, j] - fitted[i, j]
            length += offset * offset
        share = _OWN_SHARE if length <= 1.0 else _OWN_SHARE / np.sqrt(length)
        for j in range(own.shape[1]):
            V[i, j] = fitted[i, j] + share * (own[i, j] - fitted[i, j])
    return V


@kernel(eager=True)
def add_at(sums: OutMatrix, places: Integers, w: Vector, values: Matrix) -> None:
    """Add the leading columns of each row of `values`, times its weight, to its row of `sums`."""
    for i in range(len(places)):
        for j in range(sums.shape[1]):
            sums[places[i], j] += w[i] * values[i, j]
