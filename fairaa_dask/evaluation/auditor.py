"""The auditor scores a model's S on a sample in memory, and gives a verdict and advice."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from fairaa_dask.evaluation.classifiers import (
    FEWEST_GROUP_ROWS,
    FEWEST_ROWS,
    ClassifierScores,
    Target,
    cross_validate,
    logistic_accuracy,
    squared_mmd,
)
from fairaa_dask.fit.mixtures import mixture_function
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.records.audit import (
    BALANCED_ACCURACY,
    MARGIN,
    R_SQUARED,
    AttributeAudit,
    Audit,
    Probes,
    Score,
    Verdict,
)


@dataclass(frozen=True, eq=False)
class Auditor:
    """An auditor holds a random sample and the scores on X, which all its models share."""

    attributes: tuple[Attribute, ...]
    """The columns of the sample's z. Those that a model needs come first."""
    sample: Rows
    probabilities: np.ndarray
    """Each row's probability of being in the sample, of shape (rows,)."""
    seed: int

    @classmethod
    def from_training(cls, result: FitResult) -> "Auditor":
        """Make an auditor from the sample that a fit drew, with no read of X."""
        assert result.training is not None
        prepared = result.training.prepared
        return cls(prepared.attributes, prepared.random, prepared.probabilities, prepared.seed)

    def audited(self, result: FitResult, explained_variance: float | None = None) -> FitResult:
        """Return `result` with an audit. The explained variance defaults to the fit's own."""
        if explained_variance is None:
            explained_variance = result.outcome.explained_variance_ratio
        # One thread keeps the sums, and so the verdict, the same on every machine.
        with one_blas_thread(), ThreadpoolController().select(user_api="openmp").limit(limits=1):
            S = self._mixtures(result)
            found = zip(self.attributes, self._targets, self._on_X, strict=True)
            audits = tuple(_judge(each.name, S, target, on_X) for each, target, on_X in found)
        audit = Audit(float(explained_variance), audits, None, self.seed)
        known = {attribute.name for attribute in result.attributes}
        # A blind model's attributes may come without their names.
        renamed = len(audits) == len(known) and known.isdisjoint(each.name for each in audits)
        constrained = result.spec.fair and (audit.worst.name in known or renamed)
        advice = advice_for(audit.verdict, result.spec.params, constrained=constrained)
        return replace(result, audit=replace(audit, advice=advice))

    @cached_property
    def _targets(self) -> list[Target]:
        return [
            Target.of(attribute, z, self.sample, self.probabilities, self.seed)
            for attribute, z in zip(self.attributes, self.sample.z.T, strict=True)
        ]

    @cached_property
    def _on_X(self) -> list[ClassifierScores | None]:
        return [
            cross_validate(self.sample.X, each) if each.judgeable else None
            for each in self._targets
        ]

    def _mixtures(self, result: FitResult) -> np.ndarray:
        """Return the sample's S, (rows, K), in the precision in which a user gets it."""
        z = np.ascontiguousarray(self.sample.z[:, : len(result.needed_attributes)])
        S = mixture_function(result.usable_model)(replace(self.sample, z=z))
        return S.astype(self.sample.X.dtype)


def verdict_of(on_S: Probes, excess: Score, chance: float) -> Verdict:
    """Return the first verdict that the classifiers' scores on S support.

    `excess` is the better classifier's score on S less the better classifier's score on X.
    """
    linear, trees = (score.low - chance > MARGIN for score in (on_S.linear, on_S.trees))
    # A classifier that overfits X can fall below chance, and beating it reveals nothing.
    if (linear or trees) and excess.low > MARGIN:
        return Verdict.MORE_THAN_X
    if linear:
        return Verdict.LINEAR
    return Verdict.NONLINEAR if trees else Verdict.NO_LEAK


def advice_for(verdict: Verdict, settings: Mapping[str, Any], *, constrained: bool) -> str | None:
    """Say what to try after a verdict, or return None if no leak was found.

    `settings` are the model's parameters, and `constrained` is whether it is a fair model of the
    attribute that got the verdict.
    """
    if verdict is Verdict.NO_LEAK:
        return None
    if verdict is Verdict.TOO_FEW_ROWS:
        return (
            f"A verdict needs {FEWEST_ROWS} rows, and {FEWEST_GROUP_ROWS} in each of two groups. "
            "Audit on more rows, or merge small groups."
        )
    given = [settings[name] for name in ("fairness", "lam") if settings.get(name) is not None]
    if not constrained or given == [0]:
        return "This model was not asked for equal mean mixtures. Fit a fair one for the attribute."
    if verdict is Verdict.MORE_THAN_X and not settings["blind"]:
        return (
            "Each row's own attribute shifts its mixture, and the shift can be read back. Try "
            "--blind (blind=True), which makes S a function of X alone."
        )
    if verdict is not Verdict.NONLINEAR and given and given[0] < float("inf"):
        return (
            "Raise the strength, or leave out --fairness and --lam (fairness, lam) for the "
            "constraint ZS = 0."
        )
    if settings["blind"]:
        return (
            "A blind model holds no more than X does, but some of that remains. Try fewer "
            "archetypes, or leave out the features that give the attribute away."
        )
    return (
        "The groups' mixtures differ in more than their mean, which is all that ZS = 0 holds "
        "equal. Try fewer archetypes or --blind (blind=True), or leave out the features that "
        "give the attribute away."
    )


def _judge(
    name: str, S: np.ndarray, target: Target, on_X: ClassifierScores | None
) -> AttributeAudit:
    """Audit one attribute on the sample's S, (rows, K). With too few rows, `on_X` is None."""
    measure = R_SQUARED if target.continuous else BALANCED_ACCURACY
    found = AttributeAudit(name, Verdict.TOO_FEW_ROWS, measure, len(target.rows), target.left_out)
    if on_X is None:
        return found
    on_S = cross_validate(S, target)
    scores, excess = _scores(on_S, target), (on_S.best - on_X.best).score()
    found = replace(found, chance=target.chance, on_S=scores, on_X=_scores(on_X, target))
    found = replace(found, excess=excess, verdict=verdict_of(scores, excess, target.chance))
    if target.continuous:
        return found
    accuracy, majority = logistic_accuracy(S[target.rows], target)
    mmd = squared_mmd(S[target.rows], target)
    return replace(found, mmd=mmd, logistic_accuracy=accuracy, majority_share=majority)


def _scores(scores: ClassifierScores, target: Target) -> Probes:
    """Give both classifiers' scores their intervals, within the measure's range."""
    lowest = -np.inf if target.continuous else 0.0
    return Probes(scores.linear.score(lowest, 1.0), scores.trees.score(lowest, 1.0))
