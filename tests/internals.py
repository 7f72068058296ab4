"""The few ways in which tests look inside a fitted model."""

from dataclasses import replace

from fairaa_dask.estimators.base import result_of, set_result
from fairaa_dask.fit.summary import summary_of


def stored_summary(model):
    """The summary for plots, as the JSON that a store holds."""
    return summary_of(result_of(model)).to_json()


def change_result(model, **changes):
    set_result(model, replace(result_of(model), **changes))
