"""Who runs on what, with which settings, for how long, and against which target."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from benchmarks import datasets
from benchmarks.datasets import HARD_ROWS, HARD_SHAPES, Dataset, Mixture

PEER_VERSIONS = {"archetypes": "0.12.2", "partipy": "0.2.0", "spams-bin": "2.6.14"}


@dataclass(frozen=True, eq=False)
class Contender:
    """A package with its settings."""

    name: str
    package: str
    settings: dict[str, Any] = field(default_factory=dict)
    needs_n_by_n: bool = False

    def describe(self) -> str:
        settings = ", ".join(f"`{key}={value!r}`" for key, value in self.settings.items())
        return f"{self.package} {PEER_VERSIONS[self.package]}, {settings or 'defaults'}"


OURS = Contender("fairaa-dask", "fairaa-dask")
ARCHETYPES = Contender(
    "archetypes", "archetypes", {"method": "pgd", "init": "furthest_sum"}, needs_n_by_n=True
)
PARTIPY = Contender("ParTIpy", "partipy")
CORESET = Contender("ParTIpy coreset", "partipy", {"coreset_algorithm": "standard"})
SPAMS = Contender("SPAMS", "spams-bin")

# The best trades of time for error that a short search found. It found nothing better than the
# settings above for archetypes (nnls, pseudo_pgd) or for ParTIpy on all rows
# (frank_wolfe, furthest_sum, fewer inner steps).
CORESET_TUNED = Contender(
    "ParTIpy coreset, tuned", "partipy", {"coreset_algorithm": "standard", "coreset_size": 2000}
)
SPAMS_15 = Contender("SPAMS, 15 steps", "spams-bin", {"stepsFISTA": 0, "stepsAS": 15})
SPAMS_30 = Contender("SPAMS, 30 steps", "spams-bin", {"stepsFISTA": 0, "stepsAS": 30})

CONTENDERS = {
    each.name: each
    for each in (OURS, ARCHETYPES, PARTIPY, CORESET, CORESET_TUNED, SPAMS, SPAMS_15, SPAMS_30)
}


@dataclass(frozen=True)
class Target:
    """Be ``ratio`` times as fast as the fastest of ``peers``, at no higher an objective.

    Times are medians, but with ``worst_seed`` ours is the longest.
    """

    peers: tuple[Contender, ...]
    ratio: float
    lower_error: bool = False
    worst_seed: bool = False


@dataclass(frozen=True)
class Case:
    """``limits`` gives each peer its seconds for all seeds. ``lam`` is the paper's λ."""

    name: str
    title: str
    load: Callable[[], Dataset]
    limits: dict[Contender, float]
    targets: tuple[Target, ...] = ()
    lam: float = 0.0
    real: bool = False


MIXTURE = Case(
    "mixture",
    "AA, 100,000 × 64, K = 8",
    partial(Mixture().draw, 100_000),
    {PARTIPY: 100, SPAMS: 100, CORESET: 45, CORESET_TUNED: 15, SPAMS_15: 70, ARCHETYPES: 60},
    (Target((PARTIPY,), 100), Target((SPAMS,), 100), Target((CORESET,), 10, lower_error=True)),
)
FAIR_MIXTURE = Case(
    "fair-mixture",
    "FairAA, 5,000 × 32, K = 6, lam = 1",
    partial(Mixture(columns=32, k=6).draw, 5_000),
    {ARCHETYPES: 70},
    (Target((ARCHETYPES,), 150, worst_seed=True),),
    lam=1.0,
)
ANSUR = Case(
    "ansur",
    "AA, ANSUR I, 3,982 × 131, K = 4",
    datasets.ansur,
    {PARTIPY: 15, SPAMS: 15, CORESET: 5, SPAMS_30: 5, ARCHETYPES: 40},
    (Target((ARCHETYPES, PARTIPY, SPAMS), 5), Target((SPAMS_30,), 10)),
    real=True,
)
ADULT = Case(
    "adult",
    "AA, Adult, 32,561 × 5, K = 4",
    datasets.adult,
    {PARTIPY: 25, SPAMS: 20, CORESET: 10, SPAMS_30: 10, ARCHETYPES: 20},
    (Target((SPAMS_30,), 10),),
    real=True,
)
MANY = Case(
    "k-20",
    "AA, 10,000 × 64, K = 20",
    partial(Mixture(k=20).draw, 10_000),
    {PARTIPY: 60, SPAMS: 60, SPAMS_15: 30},
    (Target((SPAMS_15,), 10),),
)
WIDE = Case(
    "wide",
    "AA, 3,500 × 20,000, K = 5",
    partial(Mixture(columns=20_000, k=5).draw, 3_500),
    {PARTIPY: 60, SPAMS: 60},
)


def _hard_case(name: str) -> Case:
    load = partial(HARD_SHAPES[name], HARD_ROWS)
    title = f"{name.replace('-', ' ')}, {HARD_ROWS:,} rows"
    # Groups matter only to a fair fit, which of the peers only archetypes offers.
    if name == "50-groups":
        return Case(name, f"FairAA, {title}, lam = 1", load, {ARCHETYPES: 12}, lam=1.0)
    limits: dict[Contender, float] = {PARTIPY: 12, SPAMS: 12, CORESET_TUNED: 20, ARCHETYPES: 12}
    return Case(name, f"AA, {title}", load, limits)


CASES = {
    case.name: case
    for case in (MIXTURE, FAIR_MIXTURE, ANSUR, ADULT, MANY, WIDE, *map(_hard_case, HARD_SHAPES))
}

SMALL_CASES = (
    replace(
        MIXTURE,
        title="AA, 600 × 8, K = 3",
        load=partial(Mixture(columns=8, k=3).draw, 600),
        limits=dict.fromkeys((PARTIPY, SPAMS, CORESET, ARCHETYPES), 60),
    ),
    replace(
        FAIR_MIXTURE,
        title="FairAA, 300 × 8, K = 3, lam = 1",
        load=partial(Mixture(columns=8, k=3).draw, 300),
    ),
)
