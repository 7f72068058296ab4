"""The quadratic problem on the simplex, min s G sᵀ − 2 b·s, by a primal active-set method.

It serves both updates: a row's mixture of archetypes, and an archetype's mixture of rows. The
caller adds a constant to every entry of G. On the simplex that changes nothing, and it makes G
positive definite on any affinely independent support.

The support is `order[:p]`. `L[:p, :p]` is the Cholesky factor of G on it, and the first two rows
of `work` are L⁻¹b and L⁻¹1.
"""

import numpy as np

from fairaa_dask.numerics.compiled import Matrix, Vector, kernel

_ROUNDING = 1e-14
"""Relative differences below this, some fifty units in the last place, count as rounding."""


@kernel()
def workspace(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`order`, `L` and `work` for problems of up to `size` unknowns."""
    return np.empty(size, np.int64), np.empty((size, size)), np.empty((4, size))


@kernel(allocates=False)
def _enter(
    G: Matrix, b: Vector, k: int, p: int, order: np.ndarray, L: np.ndarray, work: np.ndarray
) -> bool:
    """Add k to the support, unless it depends on the support to within rounding."""
    pivot, along_b, along_one = G[k, k], b[k], 1.0
    for i in range(p):
        value = G[k, order[i]]
        for j in range(i):
            value -= L[i, j] * L[p, j]
        value /= L[i, i]
        L[p, i] = value
        pivot -= value * value
        along_b -= value * work[0, i]
        along_one -= value * work[1, i]
    if not pivot > _ROUNDING * G[k, k]:
        return False
    L[p, p] = np.sqrt(pivot)
    work[0, p], work[1, p] = along_b / L[p, p], along_one / L[p, p]
    order[p] = k
    return True


@kernel(allocates=False)
def _leave(position: int, p: int, order: np.ndarray, L: np.ndarray, work: np.ndarray) -> None:
    """Delete one row of L, and make it triangular again with Givens rotations."""
    for i in range(position, p - 1):
        order[i] = order[i + 1]
        for j in range(i + 2):
            L[i, j] = L[i + 1, j]
    for j in range(position, p - 1):
        length = np.sqrt(L[j, j] * L[j, j] + L[j, j + 1] * L[j, j + 1])
        cos, sin = L[j, j] / length, L[j, j + 1] / length
        for i in range(j, p - 1):
            left, right = L[i, j], L[i, j + 1]
            L[i, j], L[i, j + 1] = cos * left + sin * right, cos * right - sin * left
        for i in range(2):
            left, right = work[i, j], work[i, j + 1]
            work[i, j], work[i, j + 1] = cos * left + sin * right, cos * right - sin * left


@kernel(allocates=False)
def _minimise_on_support(p: int, L: np.ndarray, work: np.ndarray) -> None:
    """Put in `work[2]` the minimiser that sums to 1, whatever its signs."""
    shortfall, norm = 1.0, 0.0
    for i in range(p):
        shortfall -= work[0, i] * work[1, i]
        norm += work[1, i] * work[1, i]
    for i in range(p):
        work[2, i] = work[0, i] + shortfall / norm * work[1, i]
    for i in range(p - 1, -1, -1):
        value = work[2, i] / L[i, i]
        work[2, i] = value
        for j in range(i):
            work[2, j] -= value * L[i, j]


@kernel(allocates=False)
def _most_useful(
    G: Matrix, b: Vector, s: np.ndarray, p: int, order: np.ndarray, work: np.ndarray
) -> int:
    """The unknown outside the support with the steepest descent, or −1 at the optimum."""
    size = len(G)
    for k in range(size):
        work[3, k] = -b[k]
    for i in range(p):
        j, share = order[i], s[order[i]]
        for k in range(size):
            work[3, k] += share * G[j, k]
    level = 0.0
    for i in range(p):
        level += s[order[i]] * work[3, order[i]]
    best, lowest = -1, level - _ROUNDING * abs(level)
    for k in range(size):
        slope = work[3, k] + _ROUNDING * abs(b[k])
        if slope < lowest and s[k] == 0.0:
            best, lowest = k, slope
    return best


@kernel(allocates=False)
def _normalise(s: np.ndarray, p: int, order: np.ndarray) -> None:
    """Scale `s` to sum to 1 over its support."""
    mass = 0.0
    for i in range(p):
        mass += s[order[i]]
    for i in range(p):
        s[order[i]] /= mass


@kernel(allocates=False)
def solve_on_simplex(
    G: Matrix, b: Vector, s: np.ndarray, order: np.ndarray, L: np.ndarray, work: np.ndarray
) -> int:
    """Overwrite `s`, a guess or zeros, with the minimiser, and return the size of its support.

    `b` and `s` have shape (size,) and G has (size, size). Any padding after that is ignored.
    """
    size, p = len(G), 0
    for k in range(size):
        if s[k] > 0.0 and _enter(G, b, k, p, order, L, work):
            p += 1
        else:
            s[k] = 0.0
    if p == 0:
        vertex = 0
        for k in range(size):
            if G[k, k] - 2.0 * b[k] < G[vertex, vertex] - 2.0 * b[vertex]:
                vertex = k
        _enter(G, b, vertex, 0, order, L, work)
        order[0], s[vertex], p = vertex, 1.0, 1
    _normalise(s, p, order)

    entering = -1
    for _ in range(10 * size + 10):
        _minimise_on_support(p, L, work)
        step, blocking = 1.0, -1
        if p == 1:
            work[2, 0] = 1.0
        for i in range(p):
            now, wanted = s[order[i]], work[2, i]
            if wanted <= 0.0 and now <= step * (now - wanted):
                step, blocking = now / (now - wanted) if now > 0.0 else 0.0, i
        for i in range(p):
            s[order[i]] = max(0.0, (1.0 - step) * s[order[i]] + step * work[2, i])
        if blocking >= 0:
            leaver = order[blocking]
            s[leaver] = 0.0
            _leave(blocking, p, order, L, work)
            p -= 1
            if step == 0.0 and leaver == entering:  # its slope was only rounding
                break
            continue
        entering = _most_useful(G, b, s, p, order, work)
        if entering < 0 or p == size or not _enter(G, b, entering, p, order, L, work):
            break
        p += 1
    _normalise(s, p, order)
    return p


@kernel(allocates=False)
def jacobian(p: int, order: np.ndarray, L: np.ndarray, work: np.ndarray, J: np.ndarray) -> None:
    """Overwrite `J`, of shape (size, size), with ∂s/∂b at the solution just found.

    That is G⁻¹ on the support, less a term of rank one.
    """
    J[:] = 0.0
    norm = 0.0
    for i in range(p):
        norm += work[1, i] * work[1, i]
    for column in range(p):
        shortfall = 0.0
        for i in range(p):
            value = 1.0 if i == column else 0.0
            for j in range(column, i):
                value -= L[i, j] * work[2, j]
            work[2, i] = value / L[i, i]
            shortfall -= work[2, i] * work[1, i]
        for i in range(p):
            work[2, i] += shortfall / norm * work[1, i]
        for i in range(p - 1, column - 1, -1):
            value = work[2, i] / L[i, i]
            J[order[column], order[i]] = J[order[i], order[column]] = value
            for j in range(column, i):
                work[2, j] -= value * L[i, j]
