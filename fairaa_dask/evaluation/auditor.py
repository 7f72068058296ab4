"""Auditing models on a sample that is in memory."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from fairaa_dask.estimators.mixtures import mixture_function
from fairaa_dask.evaluation import measures
from fairaa_dask.evaluation.probes import Readings, probe
from fairaa_dask.evaluation.targets import Target
from fairaa_dask.evaluation.verdicts import advice_for, verdict_of
from fairaa_dask.fit.result import FitResult
from fairaa_dask.io.attributes import Attribute
from fairaa_dask.io.audits import (
    BALANCED_ACCURACY,
    R_SQUARED,
    AttributeAudit,
    Audit,
    Probes,
    Verdict,
)
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Auditor:
    """Holds a random sample and the probes' scores on X, which all models of those data share."""

    attributes: tuple[Attribute, ...]
    """The columns of the sample's z. Those that a model needs come first."""
    sample: Rows
    chances: np.ndarray
    seed: int

    @classmethod
    def from_training(cls, result: FitResult) -> "Auditor":
        """On the sample that the fit drew, with no read of X."""
        assert result.training is not None
        prepared = result.training.prepared
        return cls(prepared.attributes, prepared.random, prepared.chances, prepared.seed)

    def audited(self, result: FitResult, explained_variance: float | None = None) -> FitResult:
        """`result` with an audit of its S. By default the explained variance is the fit's own."""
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
        hidden = result.spec.fair and (audit.worst.name in known or renamed)
        advice = advice_for(audit.verdict, result.spec.params, hidden=hidden)
        return replace(result, audit=replace(audit, advice=advice))

    @cached_property
    def _targets(self) -> list[Target]:
        return [
            Target.of(attribute, z, self.sample, self.chances, self.seed)
            for attribute, z in zip(self.attributes, self.sample.z.T, strict=True)
        ]

    @cached_property
    def _on_X(self) -> list[Readings | None]:
        return [probe(self.sample.X, each) if each.judgeable else None for each in self._targets]

    def _mixtures(self, result: FitResult) -> np.ndarray:
        """The sample's S, of shape (rows, K), in the precision in which a user gets it."""
        z = np.ascontiguousarray(self.sample.z[:, : len(result.needed_attributes)])
        S = mixture_function(result.usable_model)(replace(self.sample, z=z))
        return S.astype(self.sample.X.dtype)


def _judge(name: str, S: np.ndarray, target: Target, on_X: Readings | None) -> AttributeAudit:
    measure = R_SQUARED if target.continuous else BALANCED_ACCURACY
    found = AttributeAudit(name, Verdict.TOO_FEW_ROWS, measure, len(target.rows), target.left_out)
    if on_X is None:
        return found
    on_S = probe(S, target)
    scores, excess = _scores(on_S, target), (on_S.best - on_X.best).score()
    found = replace(found, chance=target.chance, on_S=scores, on_X=_scores(on_X, target))
    found = replace(found, excess=excess, verdict=verdict_of(scores, excess, target.chance))
    if target.continuous:
        return found
    accuracy, majority = measures.logistic_accuracy(S[target.rows], target)
    mmd = measures.squared_mmd(S[target.rows], target)
    return replace(found, mmd=mmd, logistic_accuracy=accuracy, majority_share=majority)


def _scores(readings: Readings, target: Target) -> Probes:
    lowest = -np.inf if target.continuous else 0.0
    return Probes(readings.linear.score(lowest, 1.0), readings.trees.score(lowest, 1.0))
