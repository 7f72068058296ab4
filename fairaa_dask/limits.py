"""The limits on a problem's size and values. Input past one is refused before any long work."""

MAX_ARCHETYPES = 256
"""The most archetypes, K. The work of solving one row's mixture grows steeply with K."""

MAX_FEATURES = 2_000_000
"""The most columns, d. The driver holds whole rows, so wider ones leave it a smaller sample."""

MAX_LANDMARKS = 10_000
"""The most landmarks of a kernel. Their square matrix takes 800 MB at this size."""

MAX_GROUPS = 1_000
"""The most groups, over all sensitive attributes together. Each adds K dual variables."""

MAX_MATRIX_BYTES = 256 * 2**20
"""The largest size of the archetypes (K × d) or the dual's Hessian. Each task holds a few."""

MAX_MAGNITUDE = 1e50
"""The largest spread of a column and the largest total weight; its inverse is the smallest. The
solver multiplies four values of X by a weight, and the product must stay in double precision."""
