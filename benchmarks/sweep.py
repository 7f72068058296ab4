"""A sweep at ZS = 0 over K = 2 to 10 on a 3 GB store: its reads of X against single fits'.

The store is kept in --dir.
"""

import logging
import queue
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import QueueHandler
from pathlib import Path

from benchmarks.reporting import Check, parser, print_table, progress, report
from benchmarks.stores import MIXTURE, mixture_store, open_store
from fairaa_dask import FairAA, sweep

ROWS, SMALL_ROWS = 12_000_000, 30_000
KS, SMALL_KS = range(2, 11), range(2, 5)


@contextmanager
def logged_reads() -> Iterator[list[str]]:
    """The reads of X in the block, from the log rather than from the models' own count."""
    records: queue.Queue[logging.LogRecord] = queue.Queue()
    logger, handler, reads = logging.getLogger("fairaa_dask"), QueueHandler(records), []
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield reads
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    stages = (vars(record).get("stage") for record in records.queue)
    reads += [stage for stage in stages if stage not in (None, "judge")]


def run(store: Path, ks: range) -> Iterator[Check]:
    X, groups = open_store(store)
    progress("sweeping")
    with logged_reads() as reads:
        result = sweep(X, ks, sensitive_features=groups, equalize="means", random_state=0)
    cells = result.squeeze("fairness")

    rows, alone = [], []
    for k in ks:
        progress(f"fitting K = {k} alone")
        model = FairAA(k, equalize="means", random_state=0)
        alone.append(model.fit(X, sensitive_features=groups))
        cell = cells.sel(k=k)
        explained, moved = cell.explained_variance_ratio.item(), cell.movement.max().item()
        rows.append((str(k), f"{explained:.2%}", f"{moved:.3f}", str(model.n_passes_)))
    print_table(("K", "explained variance", "largest movement", "reads alone"), rows)
    print(f"The data have {MIXTURE.k} corners; the elbow found is {result.elbow}.\n")

    work = f"a sweep over K = {ks[0]} to {ks[-1]}, {X.shape[0]:,} rows"
    each = [model.n_passes_ for model in alone]
    measured = f"{len(reads)} reads against {max(each)}; {sum(each)} for all the single fits"
    met = bool(cells.converged.all()) and len(reads) <= 2 * max(each)
    yield Check(work, "converged in at most twice the reads of its slowest fit", measured, met)
    apart = max(abs(cells.rss.values / [model.rss_ for model in alone] - 1))
    yield Check(f"{work}: RSS", "that of the single fits", f"within {apart:.1g}", apart < 1e-9)


def main(argv: Sequence[str] | None = None) -> int:
    args = parser(__doc__).parse_args(argv)
    rows, ks = (SMALL_ROWS, SMALL_KS) if args.small else (ROWS, KS)
    return report(run(mixture_store(args.dir, rows), ks), args.small)


if __name__ == "__main__":
    sys.exit(main())
