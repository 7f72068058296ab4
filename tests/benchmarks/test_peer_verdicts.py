"""How the comparison with the peers is judged, on made-up results."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from benchmarks.datasets import Mixture
from benchmarks.peers import plan, verdicts
from benchmarks.peers.__main__ import main
from benchmarks.peers.running import Bench, Entry, Fit


def entry(contender, seconds=(), error=0.3, **rest):
    fits = [Fit(seed, each, error) for seed, each in enumerate(seconds)]
    return Entry("case", contender.name, fits, **rest)


def judge(case, *entries):
    checks = verdicts.checks(case, {each.contender: each for each in entries})
    return [(check.measured, check.met) for check in checks]


@pytest.mark.parametrize(("error", "met"), [(0.30002, True), (0.30004, False)])
def test_medians_are_compared_with_the_fastest_peer(error, met):
    ours = entry(plan.OURS, [0.4, 0.5, 9], error)
    peers = entry(plan.SPAMS, [2]), entry(plan.PARTIPY, [3])
    speed, objective, tuned = judge(plan.ANSUR, ours, *peers)
    assert speed == ("4 times", False)
    assert objective[1] is met
    assert tuned == ("no peer gave a time", None)


def test_a_stopped_peer_gives_a_bound_and_no_objective():
    ours, stopped = entry(plan.OURS, [0.5]), entry(plan.ARCHETYPES, stopped_at=80)
    speed, objective = judge(plan.FAIR_MIXTURE, ours, stopped)
    assert speed == ("at least 160 times", True)
    assert objective[1] is None


def test_the_best_peer_that_ended_stands_in_for_a_stopped_one():
    ours, stopped = entry(plan.OURS, [0.5]), entry(plan.PARTIPY, stopped_at=100)
    others = entry(plan.SPAMS_15, [30], 0.25), entry(plan.CORESET_TUNED, [3], 0.4)
    _, objective, *_ = judge(plan.MIXTURE, ours, stopped, *others)
    assert objective == ("+20.000% against SPAMS, 15 steps, the best peer that ended", False)


def test_our_own_failure_is_a_miss():
    ours = entry(plan.OURS, problem="failed with status 1")
    assert judge(plan.ADULT, ours) == [("failed with status 1", False)]


def test_a_peer_that_needs_n_by_n_is_not_started(tmp_path):
    bench = Bench(Path("no-such-python"), tmp_path, seeds=1, threads=1)
    data = Mixture(columns=1, k=2).draw(1_000_000)
    result = bench.run(plan.MIXTURE, data, plan.ARCHETYPES, limit=1)
    assert result.problem == "cannot run: its n × n matrix takes 4,000.0 GB"


def test_saved_results_can_be_drawn_again(tmp_path):
    ended = [entry(each, [1, 2]) for each in plan.CONTENDERS.values() if each is not plan.PARTIPY]
    entries = [*ended, entry(plan.PARTIPY, stopped_at=100)]
    saved = [asdict(each) | {"case": "mixture"} for each in entries]
    (tmp_path / "peers.json").write_text(json.dumps({"threads": 2, "entries": saved}))

    assert main(["--redraw", "--dir", str(tmp_path), "--images", str(tmp_path)]) == 0
    assert [path.name for path in tmp_path.glob("*.png")] == ["peers.png"]
