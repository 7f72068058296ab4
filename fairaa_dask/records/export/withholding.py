"""What the export of a fair model withholds unless it is asked: all that can tell a row's group."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import zarr

from fairaa_dask.errors import StoreError
from fairaa_dask.inputs.encoder import ROW_NUMBERS
from fairaa_dask.inputs.encoder.wording import joined
from fairaa_dask.inputs.labels import may_number_rows
from fairaa_dask.records.row_order import OrderTest
from fairaa_dask.records.rows import (
    COEFFICIENTS,
    COMPUTED,
    ERROR,
    FAIR,
    OUTLIER,
    given_name,
    stored_rows,
)

_UNTESTED = (
    "Whether the rows' order tells their groups is unknown, as the attribute was not at hand when "
    "these mixtures were stored, or an earlier release stored them."
)


@dataclass(frozen=True)
class Withholding:
    """The arrays that an export leaves out, whether it shuffles, and what it tells its user."""

    arrays: frozenset[str] = frozenset()
    shuffles: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """What the table still tells."""

    @classmethod
    def of(cls, group: zarr.Group, keep: Collection[str]) -> Self:
        """Decide for a store. `keep` holds any of "errors", "outliers", "sensitive" and "order"."""
        attrs: Mapping[str, Any] = group.attrs
        arrays = stored_rows(group)
        extras = {
            "errors": [ERROR] * (ERROR in arrays),
            "outliers": [OUTLIER] * (OUTLIER in arrays and arrays[OUTLIER].dtype == bool),
            "sensitive": attrs["sensitive_arrays"],
        }
        for kind in ("errors", "sensitive"):
            if kind in keep and not extras[kind]:
                raise StoreError(f"`keep_{kind}` needs a store that was written with that option.")
        if not (arrays and _is_fair(attrs)):
            return cls()

        withheld, notes = set[str](), []
        for kind, names in extras.items():
            if names and kind not in keep:
                withheld.update(names)
                shown = joined([given_name(name, arrays[name].attrs) for name in names])
                notes.append(f"Left out {shown}: it can tell a row's group. `keep_{kind}` adds it.")
        if "sensitive" in keep:
            return cls(frozenset(withheld), notes=tuple(notes))

        test = OrderTest.read(arrays[COEFFICIENTS].attrs)
        told = test.by_identity if test else {}
        warnings = [_of_identity(name, attributes) for name, attributes in told.items()]
        if test and not test.by_position:
            return cls(frozenset(withheld), False, tuple(notes), tuple(warnings))

        finding = f"The order of the rows tells {joined(test.by_position)}." if test else _UNTESTED
        has_ids = test.has_ids if test else _has_ids(arrays, attrs["sensitive_arrays"])
        shuffles = has_ids and "order" not in keep
        if shuffles:
            withheld.update(ROW_NUMBERS)
            notes.append(
                f"{finding} So the rows are shuffled and have no row numbers: match them by their "
                "IDs. `keep_order` undoes this."
            )
        elif "order" in keep:
            warnings += [finding] * bool(test)
        else:
            withheld.update(set(ROW_NUMBERS) - {"sample"})
            (warnings if test else notes).append(
                f"{finding} They have no IDs, so this table keeps that order. Give them IDs (`id`) "
                "to have them shuffled, or export with `what='shuffled'`."
            )
        return cls(frozenset(withheld), shuffles, tuple(notes), tuple(warnings))


def _is_fair(attrs: Mapping[str, Any]) -> bool:
    """Whether the model of a result, or of a store of mixtures, is fair."""
    return "fairness" in attrs["params"] if "params" in attrs else attrs[FAIR]


def _has_ids(arrays: Mapping[str, zarr.Array], sensitive: Collection[str]) -> bool:
    """Whether any of a store's row arrays is an identity that is neither a time nor a count."""
    return any(
        "units" not in array.attrs and not may_number_rows(array.dtype, array.attrs)
        for name, array in arrays.items()
        if name not in (*COMPUTED, *ROW_NUMBERS, *sensitive)
    )


def _of_identity(name: str, attributes: list[str]) -> str:
    """Write the warning about an identity whose sorted order tells these attributes."""
    return (
        f"The column {name!r} tells {joined(attributes)}: sorted by it, the rows fall into their "
        "groups, as when IDs are numbered group by group. Shuffling cannot hide that. Give the "
        "rows random IDs, or export with `what='shuffled'`, which has none."
    )
