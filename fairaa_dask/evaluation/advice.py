"""The audit ends with advice on what to try, which depends on the verdict and on the model."""

from collections.abc import Mapping
from typing import Any

from fairaa_dask.classifiers import FEWEST_GROUP_ROWS, FEWEST_ROWS
from fairaa_dask.records.audit import R_SQUARED, AttributeAudit, Verdict

_BOUND = "--max-leak 0.03 (max_leak=0.03), which bounds what any classifier can learn"


def advice_for(
    found: AttributeAudit, settings: Mapping[str, Any], *, constrained: bool
) -> str | None:
    """Say what to try after these findings, or return None if no leak was found.

    `settings` are the model's parameters, and `constrained` is whether it is a fair model of the
    attribute.
    """
    verdict = found.verdict
    if verdict is Verdict.NO_LEAK:
        return None
    if verdict is Verdict.TOO_FEW_ROWS:
        return (
            f"A verdict needs {FEWEST_ROWS} rows, and {FEWEST_GROUP_ROWS} in each of two groups. "
            "Audit on more rows, or merge small groups."
        )
    given = [settings[name] for name in ("fairness", "lam") if settings.get(name) is not None]
    if not constrained or given == [0]:
        return (
            f"This model was not asked for equal mean mixtures by {found.name!r}. Fit a fair one "
            f"for that attribute, with {_BOUND}."
        )
    if settings.get("max_leak") is not None:
        return _under_a_bound(found, settings["max_leak"])
    bound = _BOUND + ", in place of the strength" * bool(given)
    if verdict is Verdict.MORE_THAN_X and not settings["blind"]:
        return (
            "Each row's own attribute shifts its mixture, and the shift can be read back. Use "
            f"{bound}. Or try --blind (blind=True), which makes S a function of X alone."
        )
    if verdict is not Verdict.NONLINEAR and given and given[0] < float("inf"):
        return (
            "Raise the strength, or leave out --fairness and --lam (fairness, lam) to give "
            "every group the same mean mixture. That stops linear classifiers; for the others use "
            f"{_BOUND}."
        )
    if settings["blind"]:
        return (
            f"A blind model holds no more than X does, but some of that remains. Use {bound}. "
            "With --blind it takes one attribute of two groups."
        )
    return (
        "The groups' mixtures differ in more than their mean, which is all that this fit holds "
        f"equal. Use {bound}."
    )


def _under_a_bound(found: AttributeAudit, max_leak: float) -> str:
    """Advise on a leak from a model that has `max_leak`."""
    assert found.on_S is not None
    assert found.chance is not None
    setting = f"--max-leak {max_leak:g} (max_leak)"
    if found.measure == R_SQUARED:
        return (
            f"{setting} bounds the leak between bands of a continuous attribute, and not within a "
            "band. Lower it, or give the attribute as narrower groups."
        )
    # If no two groups differ by more than 2 · max_leak in total variation, each further group adds
    # at most that to the sum of the groups' recalls.
    allowed = found.chance + 2 * max_leak * (1 - found.chance)
    if found.on_S.best.low <= allowed:
        return (
            f"{setting} allows an expected score of {allowed:.2f}, and this score is not clearly "
            "above that. Lower --max-leak to leak less."
        )
    return (
        f"{setting} allows an expected score of {allowed:.2f}, and this score is above that. The "
        "bound holds on average, for the groups that it covers and for rows from the fit's own "
        "population. Fit on more rows like these, or lower --max-leak."
    )
