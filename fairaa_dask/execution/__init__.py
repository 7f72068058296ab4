"""Building Dask graphs, and running them on threads or on a cluster."""
