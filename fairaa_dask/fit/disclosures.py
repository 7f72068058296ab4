"""What a fair result tells of its rows' groups other than through their mixtures."""

import numpy as np

from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.encoder.wording import joined
from fairaa_dask.records.row_order import OrderTest, tested_arrays
from fairaa_dask.records.rows import COEFFICIENTS, RowArrays

_UNEVEN = 1.5
"""Marks of outliers tell a group that gets them this many times as often as all rows do."""


def order_test_of(result: FitResult) -> OrderTest | None:
    """Return the test that was stored with S, or make one if S and the attributes are in memory."""
    rows = result.rows
    if not (result.spec.fair and isinstance(rows, RowArrays) and rows.arrays):
        return None
    if stored := OrderTest.read(rows.attrs.get(COEFFICIENTS, {})):
        return stored
    if not all(isinstance(each, np.ndarray) for each in rows.arrays.values()):
        return None
    tested = {name: rows.arrays[name][at] for name, at in tested_arrays(rows).items()}
    return OrderTest.of(rows, tested) if tested else None


def disclosures(result: FitResult, order: OrderTest | None) -> list[str]:
    """Say in sentences what else tells a row's group, given the test of the rows' `order`."""
    if not result.spec.fair:
        return []
    text = []
    if order and order.by_position:
        cure = "shuffles them" if order.has_ids else "cannot shuffle rows without IDs (`id`)"
        text.append(
            f"The order of the stored rows tells {joined(order.by_position)}, whatever their "
            f"mixtures are. An export (fairaa export) {cure}."
        )
    for name, attributes in order.by_identity.items() if order else ():
        text.append(f"The stored column {name!r} tells {joined(attributes)}.")
    if outliers := result.outliers:
        often = [x for x in outliers.groups if x.share > _UNEVEN * outliers.total.share]
        if often or any(x.outliers == outliers.total.outliers > 0 for x in outliers.groups):
            text.append(
                "The outliers fall unevenly on the groups, so the stored mark of an outlier tells "
                "something of its group. An export leaves the marks out, unless you ask for them."
            )
    if result.spec.core.archetypoids:
        text.append(
            "Each archetype shows the values of one real row, from which that row's group may be "
            "read. The fit hides nothing of those rows."
        )
    return text
