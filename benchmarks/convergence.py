"""How close the default comes to a thorough fit, on data so large that it takes its short route.

That route reads the blocks in parts, and makes its last small move without a pass to confirm it.
The thorough fit makes whole passes, to a hundredth of the tolerance. Both are judged by the error
that their archetypes leave at ZS = 0. The store takes 2 GB in --dir and is kept.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

from benchmarks.reporting import Check, parser, progress, report
from benchmarks.stores import MIXTURE, mixture_store, open_store
from fairaa_dask import FairAA
from fairaa_dask.solvers import few_pass

ROWS, SMALL_ROWS, SEEDS = 8_000_000, 20_000, 3
MOST_EXCESS, THOROUGH_TOL = 0.001, 1e-7


def checks(store: Path, seeds: int) -> Iterator[Check]:
    X, z = open_store(store)
    progress("the thorough fit")
    thorough = FairAA(MIXTURE.k, equalize="means", tol=THOROUGH_TOL, random_state=seeds)
    thorough.fit(X, sensitive_features=z)
    for seed in range(seeds):
        progress(work := f"{X.shape[0]:,} rows, seed {seed}")
        with mock.patch.object(few_pass, "_ended_at_trial", wraps=few_pass._ended_at_trial) as end:
            found = FairAA(MIXTURE.k, random_state=seed).fit(X, sensitive_features=z)
        held = FairAA(MIXTURE.k, archetypes=found.archetypes_, equalize="means")
        held.fit(X, sensitive_features=z)
        excess = held.rss_ / thorough.rss_ - 1
        measured = "yes" if end.called else "no"
        yield Check(work, "the last move is unconfirmed", measured, end.called, timed=True)
        measured = f"{excess:+.4%}, in {found.n_passes_} reads against {thorough.n_passes_}"
        target = f"at most {MOST_EXCESS:.1%} above the thorough fit"
        yield Check(work, target, measured, excess <= MOST_EXCESS)


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, help=f"default: {ROWS:,}")
    options.add_argument("--seeds", type=int, help=f"default: {SEEDS}")
    args = options.parse_args(argv)
    store = mixture_store(args.dir, args.rows or (SMALL_ROWS if args.small else ROWS))
    return report(list(checks(store, args.seeds or (1 if args.small else SEEDS))), args.small)


if __name__ == "__main__":
    sys.exit(main())
