"""These functions draw a model, a sweep or an audit, and return the Axes that they drew on.

Most use the summary that the fit made from its sample, and read neither X nor all of S. `series`,
`mixture_maps` and `composition` read S once, in bounded memory, as does a plot that is given a
label for each row.

A plot shows up to 12 groups and 24 archetypes. If you make your own figure, give it
`layout="constrained"`, since the legends lie outside the Axes. For a script that Matplotlib's font
lacks, such as Chinese, set `font.family` in `rcParams`.
"""

from fairaa_dask.plot.choice import held_out
from fairaa_dask.plot.diagnostics import audit, convergence, elbow, tradeoff
from fairaa_dask.plot.fields import maps
from fairaa_dask.plot.panels import distributions, profiles
from fairaa_dask.plot.rankings import associations
from fairaa_dask.plot.sample_maps import mixture_maps
from fairaa_dask.plot.scatter import projection, simplex
from fairaa_dask.plot.stacked import composition
from fairaa_dask.plot.timelines import series

__all__ = [
    "associations",
    "audit",
    "composition",
    "convergence",
    "distributions",
    "elbow",
    "held_out",
    "maps",
    "mixture_maps",
    "profiles",
    "projection",
    "series",
    "simplex",
    "tradeoff",
]
