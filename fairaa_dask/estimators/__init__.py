"""The scikit-learn estimators, which are the Python interface to a fit."""
