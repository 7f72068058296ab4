"""The audit ends with advice on what to try, which depends on the verdict and on the model."""

from fairaa_dask.classifiers import FEWEST_GROUP_ROWS, FEWEST_ROWS
from fairaa_dask.errors import option
from fairaa_dask.fit.options import Spec
from fairaa_dask.records.audit import R_SQUARED, AttributeAudit, Verdict

_BOUND = "`max_leak=0.03`, which bounds what any classifier can learn"
_DEFAULT = "the default gives every group the same distribution of mixtures"


def advice_for(found: AttributeAudit, spec: Spec, *, constrained: bool) -> str | None:
    """Say what to try after these findings, or return None if no leak was found.

    `constrained` is whether the model of `spec` is a fair model of the attribute.
    """
    verdict = found.verdict
    if verdict is Verdict.NO_LEAK:
        return None
    if verdict is Verdict.TOO_FEW_ROWS:
        return (
            f"A verdict needs {FEWEST_ROWS} rows, and {FEWEST_GROUP_ROWS} in each of two groups. "
            "Audit on more rows, or merge small groups."
        )
    if not spec.fair:
        return (
            f"This is a plain fit, which hides nothing: its mixtures show {found.name!r} wherever "
            "the archetypes differ by it."
        )
    if not constrained:
        return (
            f"This model was not asked to hide {found.name!r}. To hide it, fit again with it among "
            "the attributes of `sensitive_features`."
        )
    if spec.mixer.max_leak is not None:
        return _under_a_bound(found, spec.mixer.max_leak)
    if options := _options_for_means(spec):
        blind = (
            f" If new rows will lack the attribute, keep `blind` and use {_BOUND}, with no other "
            "strength. That takes one attribute of two groups."
        )
        return (
            f"This fit aims at equal mean mixtures at most, and the groups can differ in more than "
            f"their means. Fit again and leave out {' and '.join(options)}: {_DEFAULT}."
        ) + blind * spec.core.blind
    bands = ", give it narrower bands with `bands`" * (found.measure == R_SQUARED)
    return (
        f"The fit tried to hide {found.name!r}, and did not succeed. Fit on more rows like these, "
        f"use fewer archetypes{bands}, or use {_BOUND}."
    )


def _options_for_means(spec: Spec) -> list[str]:
    """Name the options by which a fair fit stops at equal means, or short of them."""
    core = spec.core
    used = {
        "`equalize='means'`": spec.mixer.asks_for_means,
        "`fairness`": core.fairness not in (None, float("inf")),
        "`lam`": core.lam is not None,
        "`solver='pgd'`": core.solver == "pgd",
        "`blind`": core.blind,
    }
    return [name for name, given in used.items() if given]


def _under_a_bound(found: AttributeAudit, max_leak: float) -> str:
    """Advise on a leak from a model that has `max_leak`."""
    assert found.on_S is not None
    assert found.chance is not None
    setting = option("max_leak", max_leak)
    if found.measure == R_SQUARED:
        return (
            f"{setting} bounds the leak between bands of a continuous attribute, and not within a "
            "band. Give narrower bands with `bands`, or leave out `max_leak`: the "
            "default also removes the trend within each band."
        )
    # If no two groups differ by more than 2 · max_leak in total variation, each further group adds
    # at most that to the sum of the groups' recalls.
    allowed = found.chance + 2 * max_leak * (1 - found.chance)
    text = f"{setting} allows an expected score of {allowed:.2f}, and this score is"
    if found.on_S.best.low <= allowed:
        return f"{text} not clearly above that. Lower `max_leak` to leak less."
    return (
        f"{text} above that. The bound holds on average, for the groups that it covers and for "
        "rows from the fit's own population. Fit on more rows like these, or lower `max_leak`."
    )
