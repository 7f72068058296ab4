"""Where the archetypes may lie. Each choice is one object, with its steps around the solver."""

from fairaa_dask.fit.options import CoreOptions
from fairaa_dask.fit.placement.archetypoids import OnRows
from fairaa_dask.fit.placement.end_members import Enclosing, Known
from fairaa_dask.fit.placement.hull import InHull, Placement

__all__ = ["Placement", "placement_of"]


def placement_of(core: CoreOptions) -> Placement:
    """Return the placement that these options ask for."""
    if core.archetypes:
        return Known(core.archetypes)
    return Enclosing() if core.enclose else OnRows() if core.archetypoids else InHull()
