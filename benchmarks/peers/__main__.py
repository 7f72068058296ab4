"""Run fairaa-dask beside archetypes, ParTIpy and SPAMS, on the same data and the same threads.

The peers are installed in an environment of their own, inside --dir. Compiled code is warmed
first, and every objective is recomputed from the returned S and C. A peer fits seed after seed
until its time for the case is used up; a fit that is stopped gives a ratio of "at least".
"""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks import datasets
from benchmarks.peers import plot, verdicts
from benchmarks.peers.plan import CASES, CONTENDERS, OURS, PEER_VERSIONS, SMALL_CASES, Case
from benchmarks.peers.running import Bench, Entry, Fit, install_peers
from benchmarks.processes import ROOT
from benchmarks.reporting import Check, cores, machine, parser, print_table, report

OUR_LIMIT = 600
# A peer always gets enough time to show the target ratio, with this margin.
LIMIT_MARGIN = 1.25


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    options = parser(__doc__)
    add = options.add_argument
    add("--cases", nargs="+", choices=CASES, help="default: all")
    add("--peers", nargs="*", choices=PEER_VERSIONS, default=[*PEER_VERSIONS], help="default: all")
    add("--seeds", type=int, help="default: 5")
    add("--limit", type=float, help="seconds for a peer on a case (default: each case's own)")
    add("--threads", type=int, default=cores(), help="default: all cores")
    add("--json", type=Path, help="the file for the results (default: peers.json in --dir)")
    add("--images", type=Path, help="the plots' folder (default: docs/images; --dir if --small)")
    add("--redraw", action="store_true", help="only draw the plots again, from --json")
    args = options.parse_args(argv)
    args.seeds = args.seeds or (1 if args.small else 5)
    args.json = args.json or args.dir / "peers.json"
    args.images = args.images or (args.dir if args.small else ROOT / "docs" / "images")
    return args


def run_case(bench: Bench, case: Case, args: argparse.Namespace) -> dict[str, Entry]:
    data = case.load()
    ours = bench.run(case, data, OURS, OUR_LIMIT)
    entries = {OURS.name: ours}
    for peer, seconds in case.limits.items():
        if peer.package in args.peers:
            ratio = max((each.ratio for each in case.targets if peer in each.peers), default=0)
            needed = LIMIT_MARGIN * ratio * ours.seconds if ours.fits else 0
            entries[peer.name] = bench.run(case, data, peer, args.limit or max(seconds, needed))

    print(f"**{case.title}**\n")
    print_table(verdicts.HEADER, [verdicts.table_row(entry, ours) for entry in entries.values()])
    return entries


def save(entries: Sequence[Entry], args: argparse.Namespace) -> None:
    results = {
        "machine": machine(),
        "peers": PEER_VERSIONS,
        "threads": args.threads,
        "settings": {name: contender.settings for name, contender in CONTENDERS.items()},
        "entries": [asdict(entry) for entry in entries],
    }
    args.json.parent.mkdir(parents=True, exist_ok=True)
    args.json.write_text(json.dumps(results, indent=2))


def draw(cases: Sequence[Case], args: argparse.Namespace) -> None:
    """Plot the saved results: the cases that have targets, and the rest."""
    results = json.loads(args.json.read_text())
    entries = [
        Entry(**saved | {"fits": [Fit(**fit) for fit in saved["fits"]]})
        for saved in results["entries"]
    ]
    ran = [case for case in cases if any(entry.case == case.name for entry in entries)]
    for name, with_targets in (("peers.png", True), ("peers-other-shapes.png", False)):
        if chosen := [case for case in ran if bool(case.targets) == with_targets]:
            plot.draw(chosen, entries, args.images / name, f"threads: {results['threads']}")


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    chosen = [CASES[name] for name in args.cases or CASES]
    if args.small:
        chosen = [case for case in SMALL_CASES if case.name in (args.cases or CASES)]
    if args.redraw:
        draw(chosen, args)
        return 0

    bench = Bench(install_peers(args.dir / "peers"), args.dir, args.seeds, args.threads)
    entries: list[Entry] = []
    checks: list[Check] = []
    for case in chosen:
        if case.real and not datasets.has_real_data():
            checks.append(Check(case.name, "", datasets.NO_REAL_DATA, met=None))
            continue
        results = run_case(bench, case, args)
        entries += results.values()
        checks += verdicts.checks(case, results)
        save(entries, args)  # After every case, so that an interrupted run keeps its results.

    if entries:
        draw(chosen, args)
    used = {entry.contender for entry in entries} - {OURS.name}
    settings = [(name, each.describe()) for name, each in CONTENDERS.items() if name in used]
    print_table(("peer", "version and settings"), settings)
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
