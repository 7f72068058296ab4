"""This package judges fitted models: the audit, sweeps, and the choice of K."""
