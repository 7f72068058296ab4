"""The few ways in which tests look inside a fitted model."""

from dataclasses import replace

from fairaa_dask.estimators.base import result_of, set_result
from fairaa_dask.fit.summary import summary_of
from fairaa_dask.storage.codec import to_json


def stored_summary(model):
    """The summary for plots, as the JSON that a store holds."""
    return to_json(summary_of(result_of(model)))


def change_result(model, **changes):
    set_result(model, replace(result_of(model), **changes))
