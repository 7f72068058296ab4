"""The default sizes and waits, each of which Dask's configuration can override as `fairaa.NAME`.

docs/stores.md and docs/clusters.md describe them for users.
"""

from typing import Any

import dask

DEFAULTS: dict[str, Any] = {
    # The rows that share a checksum and a chunk of S. Smaller blocks mean more bookkeeping.
    "span-bytes": 64 * 2**20,
    # A larger row of chunks is copied into row blocks, which costs a read but bounds memory.
    "stream-bytes": 160 * 2**20,
    # The driver's budget for rows, and a factor on it. A larger sample takes more memory and
    # predicts the full data better.
    "sample-bytes": 512 * 2**20,
    "sample-factor": 1,
    # The rows in each part of the sample. None derives them from the budget.
    "sample-rows": None,
    "far-rows": None,
    "pool-rows": None,
    # The coordinates on which a tree of cells is grown. More rows allow more cells.
    "cell-bytes": 96 * 2**20,
    # The seconds to wait for a cluster. Longer survives slow starts, but delays the error.
    "wait": 60,
    # How often a failed request to S3 or a web server is repeated, with pauses that double.
    "storage-retries": 5,
    # The silence after which a writer counts as dead. Longer is safer, but delays a restart.
    "lease-seconds": 20,
}


def setting(name: str) -> Any:
    """Return the value of `fairaa.NAME` in Dask's configuration, or else its default."""
    return dask.config.get(f"fairaa.{name}", DEFAULTS[name])
