"""Where the archetypes may lie. Each choice is one object, with its steps around the solver."""

from fairaa_dask.fit.options import CoreOptions
from fairaa_dask.fit.placement.archetypoids import OnRows
from fairaa_dask.fit.placement.hull import InHull


def placement_of(core: CoreOptions) -> InHull:
    """Return the placement that these options ask for."""
    return OnRows() if core.archetypoids else InHull()
