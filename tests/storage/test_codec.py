import io
import json
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pytest
from scipy.sparse import csr_array

from fairaa_dask.storage.codec import (
    DamagedError,
    StoredClass,
    from_json,
    read_tree,
    to_json,
    write_tree,
)


@dataclass(frozen=True)
class Leaf:
    value: object


CLASSES = {"Leaf": StoredClass(Leaf, {"stored": "value"})}


def stored(tree):
    write_tree(file := io.BytesIO(), tree, CLASSES)
    return file.getvalue()


def test_plain_values_come_back_with_their_types():
    tree = [None, True, 2**63 + 1, 0.1, -0.0, np.inf, np.nan, "inf", "é\n", (), (1, [2])]
    tree += [{"array": "0.npy"}, Leaf(Leaf(1)), np.float32(0.1), np.uint64(2**63), np.True_]
    assert repr(read_tree(stored(tree), CLASSES)) == repr(tree)


def test_arrays_keep_their_bits_their_order_and_their_sharing():
    A = np.asfortranarray(np.random.default_rng(0).normal(size=(3, 4)), np.float32)
    first, again, nothing, C = read_tree(stored([A, A, A[:0], csr_array(np.triu(A))]), CLASSES)
    np.testing.assert_array_equal(first, A, strict=True)
    np.testing.assert_array_equal(C.toarray(), np.triu(A), strict=True)
    assert first.flags.f_contiguous
    assert again is first
    assert nothing.shape == (0, 4)


def test_no_flipped_bit_changes_a_tree_unnoticed():
    tree = Leaf((np.arange(12.0).reshape(4, 3), 7))
    content, noticed = stored(tree), 0
    for bit in range(8 * len(content)):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        try:
            assert repr(read_tree(bytes(flipped), CLASSES)) == repr(tree)
        except DamagedError:
            noticed += 1
    assert noticed > 4 * len(content)  # the rest lie in fields that nothing reads


@pytest.mark.parametrize("value", [print, {1: 2}, np.array([print]), {3}])
def test_what_would_need_pickle_is_not_written(value):
    with pytest.raises((TypeError, ValueError)):
        stored(value)


def test_only_listed_classes_are_built():
    with pytest.raises(DamagedError, match="Leaf"):
        read_tree(stored(Leaf(1)), {})


def test_a_renamed_class_reads_what_the_old_one_wrote():
    @dataclass
    class Renamed:
        content: object

    assert read_tree(
        stored(Leaf(3)), {"Leaf": StoredClass(Renamed, {"stored": "content"})}
    ) == Renamed(3)


class Colour(StrEnum):
    RED = "red"


@dataclass(frozen=True)
class Part:
    colour: Colour
    labels: tuple[str | int, ...] = ()


@dataclass(frozen=True)
class Whole:
    parts: tuple[Part, ...]
    named: dict[str, Part | None]
    counts: np.ndarray | None = None


def test_a_dataclass_comes_back_from_json_with_its_types():
    part = Part(Colour.RED, ("1", 1))
    whole = Whole((part,), {"some": part, "none": None}, np.arange(6).reshape(2, 3))
    text = json.dumps(to_json(whole))
    assert json.loads(text)["parts"] == [{"colour": "red", "labels": ["1", 1]}]
    assert repr(from_json(Whole, json.loads(text))) == repr(whole)


def test_an_absent_field_takes_its_default_and_an_unknown_one_is_refused_on_request():
    later = {"parts": [{"colour": "red", "size": 2}], "named": {}}
    assert from_json(Whole, later) == Whole((Part(Colour.RED),), {})
    with pytest.raises(TypeError, match="Part has no field 'size'"):
        from_json(Whole, later, strict=True)


@pytest.mark.parametrize("damaged", [{}, {"colour": "red", "labels": "ab"}])
def test_a_record_of_another_shape_is_an_error(damaged):
    with pytest.raises(TypeError):
        from_json(Part, damaged)
