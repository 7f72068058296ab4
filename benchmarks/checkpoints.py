"""The share of a fit that goes into its checkpoints.

The time inside the checkpoint's own calls is measured, since the difference between two whole fits
is smaller than their noise. Fits with and without a checkpoint alternate, and are shown beside it.
The store takes 10 GB in --dir and is kept.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import fairaa_dask
from benchmarks.fits import warm_up
from benchmarks.reporting import Check, figure, parser, progress, report, scratch, spread
from benchmarks.stores import MIXTURE, ROW_BYTES, mixture_store, open_store
from fairaa_dask.fit import checkpoint as checkpoint_reads
from fairaa_dask.fit import checkpoint as checkpoints
from fairaa_dask.storage.checkpoints import CheckpointFiles

ROWS, SMALL_ROWS = 40_000_000, 150_000
MAX_SHARE = 0.03

CALLS = (
    *((CheckpointFiles, name) for name in ("load", "save", "states", "names", "tidy", "remove")),
    *((checkpoints, name) for name in ("new_header", "read_header", "settle_header")),
    (checkpoint_reads, "tokenize"),
)
"""All that a fit does for its checkpoint. A call inside another counts twice."""


@dataclass(frozen=True)
class Fit:
    seconds: float
    checkpoint_seconds: float
    archetypes: np.ndarray


@contextmanager
def timing_checkpoints() -> Iterator[list[float]]:
    durations: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            durations.append(time.perf_counter() - start)
            return result

        return call

    with ExitStack() as stack:
        for owner, name in CALLS:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        yield durations


def timed_fit(store: Path, checkpoint: Path | None) -> Fit:
    progress(f"fitting {store.name} {'with' if checkpoint else 'without'} a checkpoint")
    X, groups = open_store(store)
    model = fairaa_dask.FairAA(MIXTURE.k, equalize="means", random_state=0, checkpoint=checkpoint)
    with timing_checkpoints() as durations:
        start = time.perf_counter()
        model.fit(X, sensitive_features=groups)
        return Fit(time.perf_counter() - start, sum(durations), model.archetypes_)


def run(rows: int, repeats: int, folder: Path, work: Path) -> Iterator[Check]:
    store = mixture_store(folder, rows)
    warm_up()
    plain, saved = [], []
    for repeat in range(repeats):
        plain.append(timed_fit(store, None))
        saved.append(timed_fit(store, work / str(repeat)))
    shares = [fit.checkpoint_seconds / fit.seconds for fit in saved]
    size = sum(file.stat().st_size for file in (work / "0").iterdir())
    measured = (
        f"{spread([100 * share for share in shares], '%')}, for {figure(size / 1e6)} MB; "
        f"the fit takes {spread([fit.seconds for fit in saved], ' s')} with them "
        f"and {spread([fit.seconds for fit in plain], ' s')} without"
    )
    met = statistics.median(shares) < MAX_SHARE
    yield Check(f"{rows:,} rows: checkpoints", "under 3% of the fit", measured, met, timed=True)
    change = max(np.abs(fit.archetypes - plain[0].archetypes).max() for fit in saved)
    yield Check(f"{rows:,} rows: their effect on the archetypes", "none", f"{change:g}", not change)


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, help=f"of {ROW_BYTES} bytes (default: {ROWS:,})")
    options.add_argument("--repeats", type=int, help="pairs of fits (default: 3)")
    args = options.parse_args(argv)
    rows = args.rows or (SMALL_ROWS if args.small else ROWS)
    repeats = args.repeats or (1 if args.small else 3)
    with scratch(args.dir) as work:
        return report(run(rows, repeats, args.dir, Path(work)), args.small)


if __name__ == "__main__":
    sys.exit(main())
