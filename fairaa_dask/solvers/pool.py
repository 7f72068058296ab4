"""The pool of rows that archetypes may be made of, and C in terms of it."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from fairaa_dask.numerics.c_update import lowest_rows, scores_along
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.wide.subspace import Stack
from fairaa_dask.solvers.alternation import Iterate
from fairaa_dask.solvers.problem import Point, Problem
from fairaa_dask.solvers.sample import Sample, not_among


@dataclass(frozen=True, eq=False)
class SampleBasis:
    """Translates between points, whose C spans the source, and iterates on a sample.

    On very wide data the pool cannot hold every row of an archetype. The rows that it has let go
    live on as one atom per archetype: their mixture, which the archetype can still use as a whole.
    """

    problem: Problem
    sample: Sample
    atoms: np.ndarray
    """Of shape (atoms, d), in the fitted space."""
    atoms_in_units: np.ndarray
    atom_weights: csr_array
    """Each atom's mixture of the source's rows, of shape (atoms, n)."""

    @classmethod
    def bare(cls, problem: Problem, sample: Sample) -> "SampleBasis":
        """The basis of the sample's rows alone, with no atoms."""
        atom_weights = csr_array((0, problem.n_rows))
        return cls(
            problem,
            sample,
            np.zeros((0, problem.base.shape[1])),
            sample.parts[0].X[:0],
            atom_weights,
        )

    @classmethod
    def around(
        cls, problem: Problem, sample: Sample, point: Point, X: Stack | None = None
    ) -> tuple["SampleBasis", Iterate]:
        """A basis that can express `point`, and the point as an iterate in it.

        `X` gives the rows in the fitted space, if the sample is not embedded.
        """
        C, bare = _on_sample(point.C, sample), cls.bare(problem, sample)
        absent = point.C.copy()
        absent.data[np.isin(absent.indices, sample.ids)] = 0.0
        shares = absent.sum(axis=1)
        if not len(short := np.flatnonzero(shares > 1e-9)):
            return bare, Iterate(point.A, point.U, C)
        if sample.gaps is not None:
            # The rows at hand were completed at an earlier A, so their part cannot be taken out.
            C[short], absent, shares = 0.0, point.C, np.ones(problem.K)
        shares = shares[short, None]
        atoms = (point.A[short] - C[short] @ (X or sample.X)) / shares
        in_units = (point.archetypes[short] - bare._in_units(C[short])) / shares
        basis = cls(problem, sample, atoms, in_units, csr_array(absent[short] / shares))
        C = np.hstack([C, np.eye(problem.K)[:, short] * shares.T])
        return basis, Iterate(point.A, point.U, C)

    def C(self, iterate: Iterate) -> csr_array:
        """The iterate's C over the source's rows, of shape (K, n)."""
        size = len(self.sample.X)
        used = np.flatnonzero(iterate.C[:, :size].any(axis=0))
        entries = (np.ones(len(used)), (np.arange(len(used)), self.sample.ids[used]))
        atom_weights = vstack(
            [csr_array(entries, (len(used), self.problem.n_rows)), self.atom_weights]
        )
        weights = np.hstack([iterate.C[:, used], iterate.C[:, size:]])
        return _product(weights, csr_array(atom_weights))

    def point(self, iterate: Iterate) -> Point:
        """The iterate as a point."""
        size = len(self.sample.X)
        in_units = self._in_units(iterate.C[:, :size]) + iterate.C[:, size:] @ self.atoms_in_units
        if (gaps := self.sample.gaps) is not None:
            used = iterate.C[:, :size].any(axis=0)
            feature_map, filled = self.problem.base.feature_map.linear, gaps[used].any(axis=0)
            in_units[:, filled] = (feature_map.centre + iterate.A * feature_map.units)[:, filled]
        return Point(iterate.A, iterate.U, self.C(iterate), in_units)

    def _in_units(self, C: np.ndarray) -> np.ndarray:
        """CX in the data's own units, (K, columns), for C of shape (K, sample rows)."""
        feature_map, (base, extra) = self.problem.base.feature_map, self.sample.parts
        return feature_map.mixed(C[:, : len(base)], base.X) + feature_map.mixed(
            C[:, len(base) :], extra.X
        )


def with_candidates(pool: Rows, candidates: Rows) -> Rows:
    """The pool, followed by those of the candidates that it lacks."""
    return Rows.join([pool, not_among(candidates, pool)]) if len(pool) else candidates


def trimmed(problem: Problem, sample: Sample, points: list[Point], slopes: np.ndarray) -> Rows:
    """The next pool: the rows that make these points, then the best along `slopes`, (K, d).

    Half of its budget is left free for the candidates that the next pass brings.
    """
    room = problem.budget.pool // 2
    use = _use(sample, points)
    support = np.argsort(-use, kind="stable")[: min(room, np.count_nonzero(use))]
    count = min(problem.budget.candidates(problem.K), (room - len(support)) // problem.K)
    best = lowest_rows(scores_along(slopes, sample.X), count).ravel() if count else support
    return sample.source_rows(np.union1d(support, best[best >= 0]))


def wide_pool(problem: Problem, sample: Sample, points: list[Point]) -> Rows:
    """The next pool on wide data: the rows beyond the base that weigh most in these points."""
    base, extra = sample.parts
    use = _use(sample, points)[len(base) :]
    count = min(problem.wide_budget.pool // 2, np.count_nonzero(use))
    kept = np.sort(np.argsort(-use, kind="stable")[:count])
    return extra if count == len(extra) else extra[kept]


def _use(sample: Sample, points: list[Point]) -> np.ndarray:
    """The weight, (sample rows,), that each row has in all archetypes of these points."""
    return np.sum([_on_sample(point.C, sample).sum(axis=0) for point in points], axis=0)


def _on_sample(C: csr_array, sample: Sample) -> np.ndarray:
    """The entries of C, (K, n), whose rows are in the sample, as a dense (K, sample rows)."""
    entries, order = C.tocoo(), np.argsort(sample.ids)
    places = order[np.searchsorted(sample.ids, entries.col, sorter=order) % len(order)]
    present = sample.ids[places] == entries.col
    dense = np.zeros((C.shape[0], len(order)))
    dense[entries.row[present], places[present]] = entries.data[present]
    return dense


def _product(weights: np.ndarray, atom_weights: csr_array) -> csr_array:
    """The sparse product, (K, n), of `weights`, (K, r), and `atom_weights`, (r, n).

    SciPy's own product would allocate for every row of the source.
    """
    columns, compact = np.unique(atom_weights.indices, return_inverse=True)
    narrow = csr_array(
        (atom_weights.data, compact, atom_weights.indptr), (atom_weights.shape[0], len(columns))
    )
    C = csr_array(weights @ narrow)
    return csr_array((C.data, columns[C.indices], C.indptr), (len(weights), atom_weights.shape[1]))
