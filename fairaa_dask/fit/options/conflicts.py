"""The one table of the settings that cannot be combined."""

from collections.abc import Collection

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.fit.options.stages import BY_INPUT, CoreOptions, EncoderOptions, MixerOptions

_WHOLE_ROWS = "it needs every value of a row. Use `missing='mean'` or `missing='drop'`"
_DEFAULT_SOLVER = "it needs the default solver"
_FROM_CONSTRAINT = "it starts from the constraint ZS = 0"
_NO_PREIMAGE = "a point outside the hull in a kernel's space has no values in the data's columns"
_STAND_STILL = "known archetypes stay as they are given"
_NO_FEATURES = "such a matrix has no features to act on"

CONFLICTS = {
    ("`scale`", "`standardize`"): "both scale the columns, so set only one",
    ("`fairness`", "`lam`"): "they are two ways to state one strength, so set only one",
    ("`max_leak`", "`fairness`"): _FROM_CONSTRAINT,
    ("`max_leak`", "`lam`"): _FROM_CONSTRAINT,
    ("`max_leak`", "`solver='pgd'`"): _DEFAULT_SOLVER,
    ("`accommodate`", "`trim`"): "both set rows aside, so set only one",
    ("`accommodate`", "a precomputed kernel"): _NO_FEATURES,
    ("`archetypoids`", "`solver='pgd'`"): _DEFAULT_SOLVER,
    ("`enclose`", "`solver='pgd'`"): _DEFAULT_SOLVER,
    ("`enclose`", "`archetypoids`"): "a real row cannot lie outside the data",
    ("`enclose`", "`kernel`"): _NO_PREIMAGE,
    ("`archetypes`", "`enclose`"): _STAND_STILL,
    ("`archetypes`", "`archetypoids`"): _STAND_STILL,
    ("`archetypes`", "`init`"): _STAND_STILL,
    ("`archetypes`", "`solver='pgd'`"): _DEFAULT_SOLVER,
    ("`archetypes`", "`kernel`"): "unmixing is linear in the data's own columns",
    ("`solver='pgd'`", "`missing='ignore'`"): _WHOLE_ROWS,
    ("`solver='pgd'`", "the constraint ZS = 0"): (
        "it needs a finite strength. Set `fairness` or `lam`, or use the default solver"
    ),
    ("A kernel", "`missing='ignore'`"): _WHOLE_ROWS,
    ("A kernel", "`unseen='missing'`"): (
        "it needs every value of a row. Add `missing='mean'`, which fills an unseen category's gap"
    ),
    ("`standardize`", "a precomputed kernel"): _NO_FEATURES,
    ("`scale`", "a precomputed kernel"): _NO_FEATURES,
    ("`log`", "a precomputed kernel"): _NO_FEATURES,
    ("`trim`", "a precomputed kernel"): _NO_FEATURES,
    ("`missing`", "a precomputed kernel"): "such a matrix cannot have missing values",
    ("`keep_errors`", "a precomputed kernel"): (
        "it lacks k(x, x) for new rows, and so gives no row's error"
    ),
}
"""Why each pair is refused. A setting goes by the words in which a message names it."""


def in_effect(
    encoder: EncoderOptions, core: CoreOptions, mixer: MixerOptions, *, keep_errors: bool
) -> list[str]:
    """List the settings of `CONFLICTS` that these options have."""
    unfilled = encoder.missing not in (BY_INPUT, "mean")
    settings = {
        "`scale`": encoder.scale,
        "`standardize`": encoder.standardize,
        "`log`": encoder.log,
        "`missing`": encoder.missing not in (BY_INPUT, "error"),
        "`missing='ignore'`": encoder.missing == "ignore",
        "`unseen='missing'`": encoder.unseen == "missing" and unfilled,
        "`fairness`": core.fairness is not None,
        "`lam`": core.lam is not None,
        "the constraint ZS = 0": core.strength == np.inf,
        "A kernel": core.kernel,
        "a precomputed kernel": core.precomputed,
        "`trim`": core.trim,
        "`accommodate`": core.accommodate,
        "`archetypoids`": core.archetypoids,
        "`enclose`": core.enclose,
        "`archetypes`": core.archetypes,
        "`init`": not isinstance(core.init, str),
        "`kernel`": core.kernel,
        "`solver='pgd'`": core.solver == "pgd",
        "`max_leak`": mixer.max_leak,
        "`keep_errors`": keep_errors,
    }
    return [words for words, value in settings.items() if value]


def refuse_conflicts(settings: Collection[str]) -> None:
    """Raise for the first pair of `CONFLICTS` that is among `settings`."""
    for (first, second), reason in CONFLICTS.items():
        if first in settings and second in settings:
            raise InputError(f"{first} cannot be combined with {second}: {reason}.")
