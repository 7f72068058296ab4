"""The stated limits. Input past one is refused before any long work."""

MAX_ARCHETYPES = 256
MAX_FEATURES = 2_000_000
MAX_LANDMARKS = 10_000
MAX_GROUPS = 1_000
"""Over all sensitive attributes together."""

MAX_MATRIX_BYTES = 256 * 2**20
"""For the archetypes (K × d) and for the dual's Hessian, of which each task holds a few."""

MAX_MAGNITUDE = 1e50
"""For the columns' spread and the total weight, and its inverse too. The solver multiplies four
values of X by a weight, and the product must stay within double precision."""
