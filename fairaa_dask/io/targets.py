"""What is at the place where a store is to be written, and whether it may be replaced."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from fairaa_dask.errors import StoreError
from fairaa_dask.io.locations import Location, filesystem, is_url, resolve
from fairaa_dask.io.manifests import KIND
from fairaa_dask.io.swapping import DESKTOP_FILE, root_attributes
from fairaa_dask.io.sweeps import CELLS, SWEEP

_LOOKS = 20
"""Each look that fails takes another run's swap, or a `zarr.json` that has no attributes."""

_NAMED = 5
"""How many of a user's files a refusal names."""

_IN_A_MEMBER = re.compile(r"(zarr(\.json)?|c(/\d+)*|)(\.[0-9a-f]{32}\.partial)?")
"""Metadata, a chunk, a link to the member's folder, or what a killed worker left of a file."""


def is_taken(location: Location, kind: str, overwrite: bool) -> bool:
    """Whether a result is at `location`. It raises if what is there must not be replaced."""
    attributes, entries, others = _look(resolve(location))
    if not entries:
        return False
    if attributes.get(KIND) != kind:
        raise StoreError(
            f"{location} exists and is not a fairaa {kind} store, so it is never replaced. "
            "Choose another place."
        )
    unfinished = attributes.get("complete") is False
    if not overwrite and not unfinished:
        raise StoreError(
            f"{location} exists already. Replace it with --overwrite (overwrite=True in Python)."
        )
    if others := others | (entries - {"zarr.json", *attributes.get("members", ())}):
        more = f" and {len(others) - _NAMED:,} more" if len(others) > _NAMED else ""
        raise StoreError(
            f"{location} holds {', '.join(sorted(others)[:_NAMED])}{more}, which fairaa did not "
            "write, so it is not replaced. Move that away first."
        )
    return not (unfinished and is_url(location)) or bool(attributes.get("replaced_by"))


def _look(target: str) -> tuple[dict[str, Any], set[str], set[str]]:
    """The attributes, entries and foreign files of one store, though other runs may replace it."""
    for _ in range(_LOOKS):
        attributes, entries = root_attributes(target), _entries(target)
        others = _foreign(target, attributes, _files(target)) if KIND in attributes else set()
        between_renames = not attributes and "zarr.json" in entries
        if not between_renames and attributes == root_attributes(target):
            break
    return attributes, entries, others


def _entries(target: str) -> set[str]:
    fs, path = filesystem(target)
    try:
        entries = set(fs.ls(path, detail=False)) - {f"{path}/"}  # object storage's folder marker
    except FileNotFoundError:
        return set()
    return {Path(entry).name for entry in entries if not DESKTOP_FILE.fullmatch(Path(entry).name)}


def _files(target: str) -> list[PurePosixPath]:
    """The files at any depth, by their paths from `target`."""
    fs, path = filesystem(target)
    found = (Path(file).relative_to(path) for file in fs.find(path) if not file.endswith("/"))
    return [PurePosixPath(*file.parts) for file in found if not DESKTOP_FILE.fullmatch(file.name)]


def _foreign(store: str, attributes: Mapping[str, Any], files: list[PurePosixPath]) -> set[str]:
    """Those of a store's files that we did not write. A whole folder of them is named once."""
    members, others = attributes.get("members", ()), set()
    cells: dict[str, list[PurePosixPath]] = {}
    for file in files:
        name, *rest = file.parts or ("zarr.json",)
        if name not in members:
            others |= {name} - {"zarr.json"}
        elif name == CELLS and attributes[KIND] == SWEEP and len(rest) > 1:
            cells.setdefault(f"{CELLS}/{rest[0]}", []).append(PurePosixPath(*rest[1:]))
        elif not _IN_A_MEMBER.fullmatch("/".join(rest)):
            others.add(str(file))
    if attributes.get("complete") is False:  # its cells were checked, and may be half removed
        return others
    for cell, inside in cells.items():
        own = root_attributes(f"{store}/{cell}")
        if KIND in own:
            others |= {f"{cell}/{name}" for name in _foreign(f"{store}/{cell}", own, inside)}
        else:
            others.add(cell)
    return others
