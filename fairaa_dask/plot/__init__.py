"""These functions draw a model, a sweep or an audit, and return the Axes that they drew on.

They use the summary that the fit made from its sample, so they read neither X nor all of S.
"""

from fairaa_dask.plot.diagnostics import audit, convergence, elbow, tradeoff
from fairaa_dask.plot.fields import maps
from fairaa_dask.plot.panels import distributions, profiles
from fairaa_dask.plot.scatter import projection, simplex

__all__ = [
    "audit",
    "convergence",
    "distributions",
    "elbow",
    "maps",
    "profiles",
    "projection",
    "simplex",
    "tradeoff",
]
