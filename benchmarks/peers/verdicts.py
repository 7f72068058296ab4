"""Turn a case's entries into its table and its checks."""

from collections.abc import Iterator, Mapping

from benchmarks.peers.plan import OURS, Case, Target
from benchmarks.peers.running import Entry
from benchmarks.reporting import Check, figure, spread

# Objectives that differ by less than this count as equal.
MARGIN = 1e-4
HEADER = ("package", "fits", "seconds", "objective ÷ TSS", "time ÷ ours", "objective against ours")


def table_row(entry: Entry, ours: Entry) -> tuple[str, ...]:
    if not entry.times:
        return entry.contender, "0", entry.problem, "", "", ""
    seconds = f"{_bound(entry)}{spread(entry.times)} {entry.problem}".strip()
    errors = ratio = excess = ""
    if entry.fits:
        errors = f"{entry.error:.6f}"
    if len(entry.fits) > 1:
        errors += f" ({min(entry.errors):.6f} to {max(entry.errors):.6f})"
    if entry is not ours and ours.fits:
        ratio = _bound(entry) + figure(entry.seconds / ours.seconds)
        excess = f"{entry.error / ours.error - 1:+.3%}" if entry.fits else ""
    return entry.contender, str(len(entry.fits)), seconds, errors, ratio, excess


def checks(case: Case, entries: Mapping[str, Entry]) -> Iterator[Check]:
    """Judge a case from its entries, which are keyed by contender."""
    ours = entries[OURS.name]
    if ours.problem or ours.stopped_at:
        yield Check(case.name, "every fit ends", ours.problem or "stopped at the limit", met=False)
        return
    for target in case.targets:
        rivals = [entries[peer.name] for peer in target.peers if peer.name in entries]
        rivals = [rival for rival in rivals if rival.times]
        if not rivals:
            work = f"{case.name} against {' or '.join(peer.name for peer in target.peers)}"
            yield Check(work, _speed_target(target), "no peer gave a time", met=None)
            continue
        rival = min(rivals, key=lambda entry: entry.seconds)
        work = f"{case.name} against {rival.contender}"
        work += ", the fastest peer" if len(target.peers) > 1 else ""
        ratio = rival.seconds / (max(ours.times) if target.worst_seed else ours.seconds)
        measured = f"{_bound(rival)}{figure(ratio)} times"
        yield Check(work, _speed_target(target), measured, ratio >= target.ratio, timed=True)
        yield _objective_check(work, target, rival, entries)


def _objective_check(
    work: str, target: Target, rival: Entry, entries: Mapping[str, Entry]
) -> Check:
    """A rival that was stopped has no objective, so the best peer that ended stands in."""
    ours, note = entries[OURS.name], ""
    wanted = "a lower objective" if target.lower_error else f"objective at most +{MARGIN:.2%}"
    if not rival.fits:
        ended = [entry for entry in entries.values() if entry.fits and entry is not ours]
        if not ended:
            return Check(work, wanted, "every peer was stopped before it gave factors", met=None)
        rival = min(ended, key=lambda entry: entry.error)
        note = f" against {rival.contender}, the best peer that ended"
    excess = ours.error / rival.error - 1
    met = excess < 0 if target.lower_error else excess <= MARGIN
    return Check(work, wanted, f"{excess:+.3%}{note}", met)


def _speed_target(target: Target) -> str:
    return f"{target.ratio:g} times as fast{', on our worst seed' * target.worst_seed}"


def _bound(entry: Entry) -> str:
    return "at least " if entry.stopped_at else ""
