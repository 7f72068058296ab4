"""This package judges fitted models: the audit, sweeps, the elbow and stability."""
