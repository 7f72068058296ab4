"""A row's key does not depend on how its identity is stored."""

import numpy as np

from fairaa_dask.inputs.row_keys import RowKeys, VerbatimRowKeys


def test_a_time_has_one_key_in_any_unit():
    days = np.array(["2024-03-01", "2024-03-02"], "M8[D]")
    keys = [RowKeys({"day": {}})({"day": days.astype(unit)}) for unit in ("M8[s]", "M8[ns]")]
    assert keys[0].tolist() == keys[1].tolist()
    assert len(set(keys[0])) == 2


def test_verbatim_whole_numbers_are_their_own_keys_unless_they_repeat():
    keys = VerbatimRowKeys({"id": {}})
    assert keys({"id": np.array([7, 3], np.uint8)}).tolist() == [7, 3]
    assert keys({"id": np.array([7, 7])}) is None
