"""What S reveals about sex in Adult and ANSUR I: plain, at ZS = 0, and blind."""

import sys
from collections.abc import Iterator, Sequence

from benchmarks import datasets
from benchmarks.reporting import Check, parser, print_table, report
from fairaa_dask import AA, FairAA, audit
from fairaa_dask.records.audit import AttributeAudit, Verdict

EXACT = "Adult, 5 numeric columns, K = 4, ZS = 0", "the audit warns"
BLIND = "the same, blind", "the boosted probe scores no more on S than on X"


def audits(name: str, data: datasets.Dataset, seed: int, rows: list) -> dict[str, AttributeAudit]:
    """Audit the three models, and add a row for each to ``rows``."""
    models = {
        "plain": AA(data.k, random_state=seed),
        "ZS = 0": FairAA(data.k, equalize="means", random_state=seed),
        "blind": FairAA(data.k, blind=True, random_state=seed),
    }
    found = {}
    for kind, model in models.items():
        model.fit(data.X, sensitive_features=data.groups)
        [found[kind]] = [sex] = audit(model, data.X, sensitive_features=data.groups).attributes
        scores = (sex.on_S.linear, sex.on_S.trees, sex.on_X.linear, sex.on_X.trees)
        fit = f"{model.explained_variance_ratio_:.2%}", f"{model.group_gap_:.1g}"
        rows.append((name, str(seed), kind, *fit, *(f"{s.value:.3f}" for s in scores), sex.verdict))
    return found


def run(small: bool) -> Iterator[Check]:
    if not datasets.has_real_data():
        yield from (Check(*each, datasets.NO_REAL_DATA, None) for each in (EXACT, BLIND))
        return
    rows: list[tuple[str, ...]] = []
    adult = [audits("Adult", datasets.adult(), seed, rows) for seed in range(1 if small else 3)]
    if not small:
        audits("ANSUR I", datasets.ansur(), 0, rows)
    probes = ("linear, S", "trees, S", "linear, X", "trees, X")
    print_table(("data", "seed", "model", "explained", "gap", *probes, "verdict"), rows)

    verdicts = {each["ZS = 0"].verdict for each in adult}
    yield Check(*EXACT, "; ".join(sorted(verdicts)), verdicts == {Verdict.MORE_THAN_X})
    pairs = [(each["blind"].on_S.trees.value, each["blind"].on_X.trees.value) for each in adult]
    measured = ", ".join(f"{on_S:.3f} against {on_X:.3f}" for on_S, on_X in pairs)
    yield Check(*BLIND, measured, all(on_S <= on_X for on_S, on_X in pairs))


def main(argv: Sequence[str] | None = None) -> int:
    small = parser(__doc__).parse_args(argv).small
    return report(run(small), small)


if __name__ == "__main__":
    sys.exit(main())
