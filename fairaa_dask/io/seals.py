"""Checksums of a store's metadata. Chunks carry their own, but a model's numbers are here too.

There is one for each attribute and each array's layout, so that a user may add either.
"""

import asyncio
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

SEAL = "checksums"

_LAYOUT = (
    *("shape", "data_type", "chunk_grid", "chunk_key_encoding"),
    *("fill_value", "codecs", "dimension_names"),
)


def documents(group: zarr.Group, members: Sequence[str]) -> dict[str, Any]:
    """The stored metadata of those members that are there."""

    async def read(name: str) -> Any:
        stored = await (group.store_path / name / "zarr.json").get(default_buffer_prototype())
        return None if stored is None else json.loads(stored.to_bytes())

    async def read_all() -> list[Any]:
        return list(await asyncio.gather(*map(read, members)))

    return {name: found for name, found in zip(members, sync(read_all()), strict=True) if found}


def attributes_of(group: zarr.Group, member: str) -> dict[str, Any]:
    """Those that are stored for one member. A member that is not there has none."""
    return dict(documents(group, [member]).get(member, {}).get("attributes", {}))


def checksums(root: Mapping[str, Any], members: Mapping[str, Any]) -> dict[str, int]:
    """Keyed "ARRAY" for a layout, "ARRAY/NAME" for an attribute and "/NAME" for the root's."""
    parts = {f"/{name}": value for name, value in root.items() if name != SEAL}
    for node, document in members.items():
        parts |= {f"{node}/{name}": value for name, value in document.get("attributes", {}).items()}
        parts[node] = {field: document.get(field) for field in _LAYOUT}
    return {
        name: zlib.crc32(json.dumps(value, sort_keys=True).encode())
        for name, value in parts.items()
    }
