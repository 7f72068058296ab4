"""The S update for large K: rows pivot as with the maps, but each support's equations are solved.

A row's y holds s inside its support and the bounds' multipliers outside it. The rows of a tile
advance together, a round at a time, and `batches` gives each its y and explains the two forms.
"""

import numpy as np

from fairaa_dask.numerics.compiled import (
    Cube,
    IntegerMatrix,
    Integers,
    Matrix,
    OutCube,
    OutIntegerCube,
    OutIntegers,
    OutMatrix,
    OutVector,
    Vector,
    kernel,
)
from fairaa_dask.numerics.design import LEVELS, entry
from fairaa_dask.numerics.s_update.batches import (
    BORDER,
    DUAL,
    MOST_MEMBERS,
    PRIMAL,
    RowBatch,
    Systems,
    at,
    every,
    fill_batch,
    invert_batch,
    lowest_bit,
    new_room,
    row_start,
    solve_batch,
    sort_queue,
    write_y,
)
from fairaa_dask.numerics.s_update.terms import TILE, pair_blocks, shift_rows
from fairaa_dask.numerics.simd import (
    WIDTH,
    below,
    count_bits,
    fma,
    keep,
    load,
    mul,
    splat,
    store,
    total,
)

_BLOCK_ROUNDS = 8
"""The rounds that swap all negative entries at once. A row that needs more may be cycling."""
_ROUNDS = 32
"""The rounds of pivoting after which a row is left to the slower active-set method."""


def solve_in_lanes(
    systems: Systems,
    slack: float,
    layout: np.ndarray,
    shifts: np.ndarray,
    B: np.ndarray,
    z: np.ndarray,
    w: np.ndarray,
    warm: bool,
    S: np.ndarray,
    H: np.ndarray,
    unsolved: np.ndarray,
) -> int:
    """Do as `solve_mapped` does, but leave a guess in `S` for each row that is not solved."""
    K, T, n_forms = systems.K, systems.T if warm else systems.guiding, systems.n_forms
    supports = np.empty((-(-len(B) // TILE), -(-K // 64), TILE), np.int64)
    count = _solve(K, T, n_forms, slack, layout, shifts, B, z, warm, S, supports, unsolved)
    if len(H):
        # A row's ∂s/∂b is V, the inverse of T on its members, or in the dual form T − T V T.
        # Those products are taken once for each block, if there are enough rows to repay them.
        if len(H) * K > len(B) and K < MOST_MEMBERS:
            n_forms = 1
        V, weights = np.zeros((len(H) * (n_forms - 1), *H.shape[1:])), np.zeros(len(H))
        _add_inverses(K, T, n_forms, layout, z, w, supports, H, V, weights)
        if len(V):
            dual = T[DUAL, :K, :K]
            H[:, :, :K] += weights[:, None, None] * dual - dual @ V[:, :, :K] @ dual
    return count


@kernel(allocates=False)
def _subtract_from_products(K: int, X: Matrix, T: Matrix, sign: float, R: np.ndarray) -> None:
    """Replace R by sign · X T − R, in as many rows as X has, and two by two registers."""
    for k in range(0, K, 2 * WIDTH):
        left, right = at(k), at(k + WIDTH)
        for i in range(0, len(X), 2):
            a, b = at(i), at(min(i + 1, len(X) - 1))
            a_low, a_high = (
                mul(load(R, (a, left)), splat(-sign)),
                mul(load(R, (a, right)), splat(-sign)),
            )
            b_low, b_high = (
                mul(load(R, (b, left)), splat(-sign)),
                mul(load(R, (b, right)), splat(-sign)),
            )
            for j in range(K):
                low, high = load(T, (j, left)), load(T, (j, right))
                a_low, a_high = fma(splat(X[a, j]), low, a_low), fma(splat(X[a, j]), high, a_high)
                b_low, b_high = fma(splat(X[b, j]), low, b_low), fma(splat(X[b, j]), high, b_high)
            store(R, (a, left), mul(a_low, splat(sign)))
            store(R, (a, right), mul(a_high, splat(sign)))
            store(R, (b, left), mul(b_low, splat(sign)))
            store(R, (b, right), mul(b_high, splat(sign)))


@kernel(allocates=False)
def _mark_below(
    K: int, Y: Matrix, sign: float, limits: Vector, rows: Integers, bits: np.ndarray
) -> None:
    """Set `bits`, (words, tile), to where these `rows` of sign · Y are below their `limits`."""
    for k in range(0, K, WIDTH):
        word, shift, real = at(k >> 6), k & 63, every(K, k >> 6)
        for position in range(len(rows)):
            i = at(rows[position])
            found = below(mul(load(Y, (i, at(k))), splat(sign)), splat(limits[i])) << shift
            bits[word, i] = (found | bits[word, i] if shift else found) & real


@kernel(allocates=False)
def _find_cutoffs(K: int, R: Matrix, limits: np.ndarray) -> None:
    """Give each row of R = −s the limit below which its entries would stay on the simplex."""
    for i in range(len(R)):
        mass, size = splat(0.0), 0
        for k in range(0, K, WIDTH):
            positive = below(load(R, (i, at(k))), splat(0.0))
            mass = fma(splat(1.0), keep(load(R, (i, at(k))), positive), mass)
            size += count_bits(positive)
        limits[i] = (total(mass) + 1.0) / size


@kernel(allocates=False)
def _swap(
    Y: Matrix, negative: IntegerMatrix, rows: Integers, at_once: bool, supports: np.ndarray
) -> None:
    """Change the supports of these `rows` where their y is `negative`.

    Unless all are swapped `at_once`, only the most useful archetype enters. That keeps a support
    from outgrowing the dimensions of the data.
    """
    if at_once:
        for word in range(len(supports)):
            for position in range(len(rows)):
                supports[word, at(rows[position])] ^= negative[word, at(rows[position])]
        return
    for position in range(len(rows)):
        i, best, lowest = at(rows[position]), 0, 0.0
        for word in range(len(supports)):
            waiting = negative[word, i] & ~supports[word, i]
            supports[word, i] &= ~negative[word, i]
            while waiting:
                k = 64 * word + lowest_bit(waiting)
                best, lowest = k if Y[i, at(k)] < lowest else best, min(Y[i, at(k)], lowest)
                waiting &= waiting - 1
        supports[at(best >> 6), i] |= (lowest < 0.0) << (best & 63)


@kernel(allocates=False)
def _any(bits: IntegerMatrix, i: int) -> bool:
    """Whether row i has any of its `bits`, (words, tile), set."""
    for word in range(len(bits) - 1):
        if bits[word + 1, at(i)]:
            return True
    return bits[0, at(i)] != 0


@kernel(allocates=False)
def _verify(
    K: int,
    G: Matrix,
    slack: float,
    b: np.ndarray,
    Y: np.ndarray,
    supports: IntegerMatrix,
    faults: np.ndarray,
) -> None:
    """Reduce y to s, and set a bit of `faults` for each row that is not optimal within `slack`.

    The test uses G itself: s is on the simplex, and no vertex has a lower gradient than s has. The
    gradient takes the place of `b`.
    """
    for k in range(0, K, WIDTH):
        for i in range(len(Y)):
            store(Y, (i, at(k)), keep(load(Y, (i, at(k))), supports[at(k >> 6), i] >> (k & 63)))
    _subtract_from_products(K, Y, G, 1.0, b)
    for i in range(len(Y)):
        mass, level, found = splat(0.0), splat(0.0), 0
        for k in range(0, K, WIDTH):
            s = load(Y, (i, at(k)))
            mass, level = fma(splat(1.0), s, mass), fma(s, load(b, (i, at(k))), level)
            found |= below(s, splat(0.0))
        floor = total(level) - slack
        for k in range(0, K, WIDTH):
            found |= below(load(b, (i, at(k))), splat(floor)) & (1 << min(K - k, WIDTH)) - 1
        faults[0, i] |= found | (not abs(total(mass) - 1.0) < 1e-11)


@kernel(eager=True)
def _solve(
    K: int,
    T: Cube,
    n_forms: int,
    slack: float,
    layout: IntegerMatrix,
    shifts: Matrix,
    B: Matrix,
    z: Matrix,
    warm: bool,
    S: OutMatrix,
    all_supports: OutIntegerCube,
    unsolved: OutIntegers,
) -> int:
    """Fill `S` and the supports, (tiles, words, tile). List the rows that fail, with none."""
    width, failures = S.shape[1], 0
    queue, batch = new_room(K)
    R, Y = np.zeros((2, TILE, width + WIDTH)), np.empty((TILE, width + WIDTH))
    limits, negative = np.zeros((2, TILE)), np.empty(all_supports.shape[1:], np.int64)
    zeros, cutoffs = limits[0], limits[1]
    for start in range(0, len(B), TILE):
        tile, supports = slice(start, start + TILE), all_supports[start // TILE]
        S_tile, count = S[tile], min(TILE, len(B) - start)
        shift_rows(layout, z[tile], shifts, B[tile], R[PRIMAL])
        for i in range(count):
            store(R, (PRIMAL, i, width), splat(0.0))
            queue.rows[i], negative[0, i], R[PRIMAL, i, width + BORDER] = i, 1, 1.0
        if n_forms > DUAL or not warm:
            for k in range(0, width + WIDTH, WIDTH):
                for i in range(count):
                    store(R, (DUAL, i, at(k)), load(T, (DUAL, width + BORDER, at(k))))
            _subtract_from_products(K, R[PRIMAL, :count], T[DUAL], -1.0, R[DUAL])
        if n_forms == DUAL and not warm:
            _find_cutoffs(K, R[DUAL, :count], cutoffs)
        guesses, sign = (S_tile, -1.0) if warm else (R[DUAL], 1.0)
        _mark_below(K, guesses, sign, cutoffs, queue.rows[:count], supports)

        for round_ in range(_ROUNDS):
            queued, count = sort_queue(K, n_forms, supports, queue, count), 0
            for first in range(0, queued, WIDTH):
                size = fill_batch(K, T, supports, queue, first, queued, batch)
                solve_batch(size, R, batch)
                write_y(size, T, R, batch, Y)
            rows = queue.ordered[:queued]
            _mark_below(K, Y, 1.0, zeros, rows, negative)
            for position in range(queued):
                queue.rows[at(count)] = rows[position]
                count += _any(negative, rows[position])
            if count == 0:
                break
            at_once = (n_forms > DUAL) & (round_ < _BLOCK_ROUNDS)
            _swap(Y, negative, queue.rows[:count], at_once, supports)

        _verify(K, T[PRIMAL], slack, R[PRIMAL], Y[: len(S_tile)], supports, negative)
        for i in range(len(S_tile)):
            failed = _any(negative, i)
            for k in range(0, 0 if failed and warm else width, WIDTH):
                guess = keep(splat(1.0), supports[at(k >> 6), i] >> (k & 63))
                store(S_tile, (i, at(k)), guess if failed else load(Y, (i, at(k))))
            if failed:
                unsolved[failures], failures = start + i, failures + 1
                for word in range(len(supports)):
                    supports[word, i] = 0
    return failures


@kernel(allocates=False)
def _add_inverse(size: int, batch: RowBatch, lane: int, weight: float, block: np.ndarray) -> None:
    """Add `weight` times one lane's inverse, on its first `size` members, to `block`."""
    for i in range(size):
        one = at(batch.members[i, at(lane)])
        for j in range(i + 1):
            other = at(batch.members[j, at(lane)])
            value = block[one, other] - weight * batch.equations[at(row_start(i) + j), at(lane)]
            block[one, other] = block[other, one] = value


@kernel(eager=True)
def _add_inverses(
    K: int,
    T: Cube,
    n_forms: int,
    layout: IntegerMatrix,
    z: Matrix,
    w: Vector,
    all_supports: OutIntegerCube,
    H: OutCube,
    V: OutCube,
    weights: OutVector,
) -> None:
    """Add w_i e_i e_iᵀ ⊗ each solved row's inverse to `H`, or in the dual form to `V`.

    `weights`, (blocks,), gets the sum of w_i e_i e_iᵀ over the rows in the dual form.
    """
    queue, batch = new_room(K)
    for start in range(0, len(z), TILE):
        supports, count = all_supports[start // TILE], 0
        for i in range(min(TILE, len(z) - start)):
            queue.rows[at(count)] = i
            count += _any(supports, i)
        count = sort_queue(K, n_forms, supports, queue, count)
        for first in range(0, count, WIDTH):
            invert_batch(fill_batch(K, T, supports, queue, first, count, batch), batch)
            for lane in range(min(WIDTH, count - first)):
                row, dual = at(start + batch.rows[lane]), batch.forms[lane] == DUAL
                size = queue.sizes[at(batch.rows[lane])] - (0 if dual else 1)
                for u in range(len(layout)):
                    level_u, value_u = entry(layout[u, LEVELS], z[row, u])
                    for v in range(u, len(layout)):
                        level_v, value_v = entry(layout[v, LEVELS], z[row, v])
                        first_block, stride = pair_blocks(layout, u, v)
                        block = at(first_block + level_u * stride + level_v)
                        weight = w[row] * value_u * value_v
                        weights[block] += weight * dual
                        _add_inverse(size, batch, lane, weight, (V if dual else H)[block])
