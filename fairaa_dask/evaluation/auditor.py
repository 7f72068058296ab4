"""The auditor scores a model's S on a sample in memory, and gives a verdict and advice."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fairaa_dask.classifiers import (
    ClassifierScores,
    Target,
    cross_validate,
    logistic_accuracy,
    one_thread,
    squared_mmd,
    telling_columns,
)
from fairaa_dask.evaluation import groups
from fairaa_dask.evaluation.advice import advice_for
from fairaa_dask.evaluation.baseline import plain_model
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.grids import CellLabels
from fairaa_dask.mixers import mixture_function
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.records.audit import (
    ACCURACY,
    BALANCED_ACCURACY,
    MARGIN,
    R_SQUARED,
    AttributeAudit,
    Audit,
    GroupVariance,
    OutcomeAudit,
    Prediction,
    Probes,
    Score,
    TellingFeature,
    Verdict,
)

_TELLING_FEATURES = 5
"""The audit names this many of the features that give an attribute away, to keep to a line."""


@dataclass(frozen=True, eq=False)
class _Mixed:
    """This holds what one model makes of the sample."""

    S: np.ndarray
    """Of shape (rows, K), in the precision in which a user gets it."""
    squares: np.ndarray
    """Each row's squared error and squared distance from the mean, of shape (2, rows)."""
    scores: list[ClassifierScores | None]
    """For each column of the sample's z, or None if it has too few rows."""


@dataclass(frozen=True, eq=False)
class Auditor:
    """An auditor holds a random sample, with the scores on X and on plain fits that models share.

    Its models must all have one space, as the cells of a sweep do.
    """

    attributes: tuple[Attribute, ...]
    """The columns of the sample's z. Those that a model needs come first."""
    sample: Rows
    probabilities: np.ndarray
    """Each row's probability of being in the sample, of shape (rows,)."""
    seed: int
    outcome: Attribute | None = None
    """If given, a last column of z, to be predicted and not to be hidden."""
    _plain: dict[int, _Mixed] = field(default_factory=dict)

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
        with one_thread():
            own = self._mixed(result.usable_model, len(result.needed_attributes))
            plain = self._baseline(result, own)
            audits = tuple(self._judge(u, result, own, plain) for u in range(len(self.attributes)))
            outcome = self._predict(own, plain)
        audit = Audit(float(explained_variance), audits, None, self.seed, outcome)
        known = {attribute.name for attribute in result.attributes}
        # A blind model's attributes may come without their names.
        renamed = len(audits) == len(known) and known.isdisjoint(each.name for each in audits)
        constrained = result.spec.fair and (audit.worst.name in known or renamed)
        advice = advice_for(audit.worst, result.spec.params, constrained=constrained)
        return replace(result, audit=replace(audit, advice=advice))

    @cached_property
    def _targets(self) -> list[Target]:
        columns = filter(None, (*self.attributes, self.outcome))
        targets = [
            Target.of(column, z, self.sample, self.probabilities, self.seed)
            for column, z in zip(columns, self.sample.z.T, strict=True)
        ]
        count = len(self.attributes)
        return [replace(each, balanced=u < count) for u, each in enumerate(targets)]

    @cached_property
    def _weights(self) -> np.ndarray:
        """The weights, (rows,), by which the sample stands for all rows."""
        return self.sample.w / self.sample.w.max() / self.probabilities

    @cached_property
    def _on_X(self) -> list[ClassifierScores | None]:
        return self._scores(self.sample.X)

    @cached_property
    def _telling(self) -> list[list[tuple[int, bool, Score]]]:
        return [
            telling_columns(self.sample.X, each)[:_TELLING_FEATURES] if each.judgeable else []
            for each in self._targets[: len(self.attributes)]
        ]

    def _scores(self, matrix: np.ndarray) -> list[ClassifierScores | None]:
        return [cross_validate(matrix, each) if each.judgeable else None for each in self._targets]

    def _rows(self, n_attributes: int) -> Rows:
        """Return the weighted sample with the first attributes alone, as a model takes it."""
        z = np.ascontiguousarray(self.sample.z[:, :n_attributes])
        return replace(self.sample, z=z, w=self._weights)

    def _mixed(self, model: Model, n_attributes: int) -> _Mixed:
        """Apply to the sample a model whose S depends on the first `n_attributes`."""
        rows = self._rows(n_attributes)
        S = mixture_function(model)(rows).astype(rows.X.dtype)
        return _Mixed(S, groups.row_squares(model, rows, S), self._scores(S))

    def _baseline(self, result: FitResult, own: _Mixed) -> _Mixed:
        """Return what a plain fit makes of the sample. A plain model is its own baseline."""
        if not result.model.fairness.design.levels or not any(own.scores):
            return own
        if (K := len(result.archetypes)) not in self._plain:
            model = plain_model(result.usable_model.space, K, self._rows(0), self.seed)
            self._plain[K] = self._mixed(model, 0)
        return self._plain[K]

    def _judge(self, u: int, result: FitResult, own: _Mixed, plain: _Mixed) -> AttributeAudit:
        """Audit the attribute in column `u` of the sample's z."""
        name, target = self.attributes[u].name, self._targets[u]
        measure = R_SQUARED if target.continuous else BALANCED_ACCURACY
        found = AttributeAudit(
            name, Verdict.TOO_FEW_ROWS, measure, len(target.rows), target.left_out
        )
        on_S, on_plain, on_X = own.scores[u], plain.scores[u], self._on_X[u]
        if not (on_S and on_plain and on_X):
            return found
        scores, excess = on_S.probes(target), (on_S.best - on_X.best).score()
        found = replace(
            found,
            verdict=verdict_of(scores, excess, target.chance),
            chance=target.chance,
            on_S=scores,
            on_X=on_X.probes(target),
            excess=excess,
            on_plain=on_plain.probes(target),
            excess_over_plain=(on_S.best - on_plain.best).score(),
            telling_features=tuple(
                TellingFeature("gaps in " * gaps + _feature_name(result, j), score)
                for j, gaps, score in self._telling[u]
            ),
        )
        if target.continuous:
            return found
        accuracy, majority = logistic_accuracy(own.S[target.rows], target)
        changes: float | None = 0.0
        if u < (needed := len(result.needed_attributes)):
            model = result.usable_model
            changes = groups.leading_changes(model, self._rows(needed), own.S, u, self.seed)
        return replace(
            found,
            mmd=squared_mmd(own.S[target.rows], target),
            logistic_accuracy=accuracy,
            majority_share=majority,
            by_group=self._by_group(u, own, plain),
            leading_changes=changes,
        )

    def _by_group(self, u: int, own: _Mixed, plain: _Mixed) -> tuple[GroupVariance, ...]:
        """Return the explained variance of each group of attribute `u` that has enough rows."""
        codes, labels = self.sample.z[:, u].astype(np.intp), self.attributes[u].groups or ()
        fitted, compared = (
            groups.explained_by_group(each.squares, codes, self._weights) for each in (own, plain)
        )
        return tuple(
            GroupVariance(str(labels[code]), float(fitted[code]), float(compared[code]))
            for code in np.unique(codes[self._targets[u].rows])
        )

    def _predict(self, own: _Mixed, plain: _Mixed) -> OutcomeAudit | None:
        """Score the models of the outcome on X, on the plain fit's S and on this fit's."""
        if self.outcome is None:
            return None
        target, on_X = self._targets[-1], self._on_X[-1]
        measure = R_SQUARED if target.continuous else ACCURACY
        found = OutcomeAudit(self.outcome.name, measure, len(target.rows), target.left_out)
        if on_X is None:
            return found

        def predictions(scores: ClassifierScores | None) -> tuple[Prediction, ...]:
            assert scores is not None
            return tuple(
                Prediction(kind, target.score(each), self._parity_gaps(each.guesses))
                for kind, each in (("linear", scores.linear), ("trees", scores.trees))
            )

        return replace(
            found,
            chance=target.chance,
            parity_gaps=self._parity_gaps(target.y),
            on_X=predictions(on_X),
            on_plain=predictions(plain.scores[-1]),
            on_S=predictions(own.scores[-1]),
        )

    def _parity_gaps(self, guesses: np.ndarray) -> dict[str, float]:
        """Return each attribute's parity gap for guesses, (the outcome's rows,), of the outcome."""
        outcome, gaps = self._targets[-1], {}
        for attribute, target, z in zip(
            self.attributes, self._targets, self.sample.z.T, strict=False
        ):
            if not target.judgeable:
                continue
            if target.continuous:
                z = groups.quartile_bands(z, self._weights)
            if (tested := np.isin(z[outcome.rows], z[target.rows])).any():
                gaps[attribute.name] = groups.parity_gap(
                    guesses[tested],
                    z[outcome.rows[tested]],
                    outcome.weights[tested],
                    continuous=outcome.continuous,
                )
        return gaps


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


def _feature_name(result: FitResult, column: int) -> str:
    cells = result.grid and CellLabels(result.grid)
    names = result.feature_names or result.provenance.column_labels or cells
    return names[column] if names else f"feature {column}"
