"""How a store keeps its root attributes, so that xarray neither loses them nor trips on them.

Appending with xarray replaces the root's attributes, so an empty group, the manifest, holds a copy.
And NetCDF takes only numbers and text, so from format version 2 the other values are one JSON text.
"""

import json
from collections.abc import Mapping
from typing import Any

KIND = "fairaa_kind"
MANIFEST = "_manifest"
"""No array of ours has a name that begins with an underscore."""

STORE_ID = "fairaa_store_id"
"""In the root and in the manifest: it shows whether the root's attributes are still ours."""

_JSON = "fairaa_json"


def encoded(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The same attributes in a form that NetCDF can hold. True and false also show as 1 and 0."""
    shown = {name: value for name, value in attributes.items() if _fits_netcdf(value)}
    others = {name: value for name, value in attributes.items() if name not in shown}
    flags = {name: int(value) for name, value in others.items() if isinstance(value, bool)}
    return {**shown, **flags, _JSON: json.dumps(others)}


def _fits_netcdf(value: Any) -> bool:
    return type(value) in (str, float) or (type(value) is int and abs(value) < 2**63)


def own_attributes(root: Mapping[str, Any], manifest: Mapping[str, Any]) -> dict[str, Any]:
    """A store's attributes, given those of its root and of its manifest, if it has one.

    It raises ValueError if their JSON text is damaged.
    """
    if KIND in root and root.get("complete") is False:  # a manifest may be the last store's
        return dict(root)
    replaced = STORE_ID in manifest and root.get(STORE_ID) != manifest[STORE_ID]
    attributes = dict(manifest if replaced else root)
    others = json.loads(attributes.pop(_JSON, "{}"))
    return {**attributes, **others}
