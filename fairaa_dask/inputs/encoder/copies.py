"""Finds, during the one pass over a table, the features that are an attribute in another form."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fairaa_dask.inputs.attributes.recodings import Recodings, comparable, copy_reason
from fairaa_dask.inputs.encoder import FILE
from fairaa_dask.inputs.encoder.entries import Entries
from fairaa_dask.inputs.encoder.plan import Plan


class AttributeCopies:
    """Compares a plan's numeric and categorical features with each of its attributes."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._features = plan, [*plan.numeric, *plan.categorical]
        attributes = plan.sensitive if plan.finds_copies else []
        self._recodings = {name: Recodings(len(self._features)) for name in attributes}

    def add(self, numbers: np.ndarray, entries: Mapping[str, Entries], file: int) -> None:
        """Take in a batch of one file. The first columns of `numbers` are the numeric features."""
        width = len(self._plan.numeric)

        def block(rows: slice, places: np.ndarray) -> np.ndarray:
            labelled = [entries[self._features[place]] for place in places[places >= width]]
            labels = [comparable(x.texts.to_pandas())[x.rows[rows]] for x in labelled]
            return np.column_stack([numbers[rows, places[places < width]], *labels])

        for name, recodings in self._recodings.items():
            if recodings.done:
                continue
            if name is None:
                recodings.add(pd.Series([self._plan.file_groups[file]] * len(numbers)), block)
            else:
                recodings.add(entries[name].values().to_pandas(), block)

    def without(self, plan: Plan) -> Plan:
        """Return a settled plan, less the features that have proved to be an attribute."""
        found = {
            feature: copy_reason(feature, name or FILE)
            for name, recodings in self._recodings.items()
            for feature in (self._features[place] for place in recodings.found())
            if feature not in plan.left_out
        }
        return replace(
            plan,
            numeric=[name for name in plan.numeric if name not in found],
            categorical=[name for name in plan.categorical if name not in found],
            left_out=plan.left_out | found,
            finds_copies=False,
        )
