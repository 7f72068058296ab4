"""The auditor scores a model's S on a sample in memory, and gives a verdict and advice."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fairaa_dask.classifiers import (
    ClassifierScores,
    Target,
    cross_validate,
    logistic_accuracy,
    one_row_per_person,
    one_thread,
    squared_mmd,
    telling_columns,
)
from fairaa_dask.evaluation import groups
from fairaa_dask.evaluation.advice import advice_for
from fairaa_dask.evaluation.baseline import plain_model
from fairaa_dask.evaluation.outcomes import Membership, OutcomeAuditor, Selection
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.attributes.bands import band_labels, grouping_of, with_kept_bands
from fairaa_dask.mixers import mixture_function
from fairaa_dask.mixers.read_back import Question, questions
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows, uniform
from fairaa_dask.records.audit import (
    BALANCED_ACCURACY,
    MARGIN,
    R_SQUARED,
    Aspect,
    AttributeAudit,
    Audit,
    GroupVariance,
    OutcomeAudit,
    Probes,
    Score,
    TellingFeature,
    Verdict,
)
from fairaa_dask.records.hiding import CLEAR_LEAK, Asked, Hiding

_TELLING_FEATURES = 5
"""The audit names this many of the features that give an attribute away, to keep to a line."""
_TIES = 0x71E5
"""Changes the seed, so that ties are split independently of the draw of the sample."""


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

    Its models must all have one space, as those of a sweep do.
    """

    attributes: tuple[Attribute, ...]
    """The columns of the sample's z. Those that a model needs come first."""
    sample: Rows
    probabilities: np.ndarray
    """Each row's probability of being in the sample, of shape (rows,)."""
    seed: int
    outcome: tuple[Attribute, Selection] | None = None
    """If given, a last column of z, to be predicted and not to be hidden, and its decision."""
    own_rows: bool = True
    """Whether the sample is of the rows that the models were fitted to."""
    _plain: dict[int, _Mixed] = field(default_factory=dict)

    @classmethod
    def from_training(cls, result: FitResult) -> "Auditor":
        """Make an auditor from the sample that a fit drew, with no read of X."""
        assert result.training is not None
        prepared = result.training.prepared
        sample, attributes = prepared.sample, prepared.source.attributes
        banded = with_kept_bands(attributes, sample.rows, attributes)
        auditor = cls(banded, sample.rows, sample.probabilities, sample.seed)
        return auditor.of_people(prepared.mixer.draws)

    def of_people(self, draws: RowDraws | None) -> "Auditor":
        """Keep a random row of each person, with all their weight. `draws` tell people apart."""
        if draws is None:
            return self
        sample, w = self.sample, self.sample.w / self.probabilities
        chosen, totals = one_row_per_person(draws.keys(sample), sample.ids, w, self.seed)
        if len(chosen) == len(sample):
            return self
        chosen, totals = np.sort(chosen), totals[chosen.argsort()]
        probabilities = self.probabilities[chosen]
        sample = replace(sample[chosen], w=totals * probabilities)
        return replace(self, sample=sample, probabilities=probabilities)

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
        constrained = result.spec.fair and self._place_in(result, audit.worst.name) is not None
        advice = advice_for(audit.worst, result.spec, constrained=constrained)
        return replace(result, audit=replace(audit, advice=advice))

    def _place_in(self, result: FitResult, name: str) -> int | None:
        """Return an audited attribute's position among the model's, if it is one of them."""
        known, audited = ([x.name for x in each] for each in (result.attributes, self.attributes))
        if len(audited) == len(known) and set(known).isdisjoint(audited):
            return audited.index(name)  # those that S does not depend on may come unnamed
        return known.index(name) if name in known else None

    @cached_property
    def _targets(self) -> list[Target]:
        columns = filter(None, (*self.attributes, self.outcome and self.outcome[0]))
        targets = [
            Target.of(column, z, self.sample, self.probabilities, self.seed)
            for column, z in zip(columns, self.sample.z.T, strict=True)
        ]
        count = len(self.attributes)
        return [replace(each, balanced=u < count) for u, each in enumerate(targets)]

    def _questions(self, u: int, name: str) -> list[Question]:
        """Return what a fit asks about attribute `u`, if it hides that under this name."""
        attribute = replace(self.attributes[u], name=name)
        return list(questions([attribute], self.sample.z[:, [u]], self._weights))

    @cached_property
    def _parts(self) -> list[dict[str, tuple[Target, Score] | None]]:
        """For each continuous attribute, its bands and tails by name, with their scores on X."""

        def part(u: int, question: Question) -> tuple[Target, Score] | None:
            rows = replace(self.sample, z=self.sample.z[:, [u]])
            target = question.target(rows, self.probabilities, self.seed)
            return (target, _best(self.sample.X, target)) if target.judgeable else None

        return [
            {
                "the bands of " * (each.asked is Asked.GROUPS) + each.name: part(u, each)
                for each in self._questions(u, attribute.name)
                if not attribute.groups and each.asked is not Asked.VALUE
            }
            for u, attribute in enumerate(self.attributes)
        ]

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
            model = plain_model(result.usable_model.feature_map, K, self._rows(0), self.seed)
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
        margin, stated = MARGIN, None
        if result.hiding and (place := self._place_in(result, name)) is not None:
            asked = self._questions(u, result.hiding.attributes[place])
            margin, stated = CLEAR_LEAK, _stated(result.hiding, asked) if self.own_rows else None
        parts, label = self._read_parts(u, own.S, margin), result.provenance.codebook.label
        found = replace(
            found,
            verdict=verdict_of(scores, excess, target.chance, margin, parts, stated or ()),
            margin=margin,
            parts=parts,
            stated=stated,
            chance=target.chance,
            on_S=scores,
            on_X=on_X.probes(target),
            excess=excess,
            on_plain=on_plain.probes(target),
            excess_over_plain=(on_S.best - on_plain.best).score(),
            telling_features=tuple(
                TellingFeature("gaps in " * gaps + label(result.feature_name(j)), score)
                for j, gaps, score in self._telling[u]
            ),
        )
        if target.continuous:
            untested = tuple(name for name, part in self._parts[u].items() if not part)
            bands = tuple(band_labels(self.attributes[u].edges))
            return replace(found, bands=bands, groups_left_out=untested)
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

    def _read_parts(self, u: int, S: np.ndarray, margin: float) -> tuple[Aspect, ...]:
        """Score the bands and the tails of attribute `u` on the mixtures S, (rows, K)."""

        def read(name: str, target: Target, on_X: Score) -> Aspect:
            score = _best(S, target)
            return Aspect(name, score, target.chance, score.low > target.chance + margin, on_X)

        return tuple(read(name, *part) for name, part in self._parts[u].items() if part)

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
        """Judge the models of the outcome on X, on the plain fit's S and on this fit's."""
        if self.outcome is None:
            return None
        (outcome, selection), rows, memberships = self.outcome, self._targets[-1].rows, {}
        for u, attribute in enumerate(self.attributes):
            if not self._targets[u].judgeable:
                continue
            codes = grouping_of([attribute]).crossed(self.sample.z[:, [u]])
            codes = np.where(np.isin(codes[rows], codes[self._targets[u].rows]), codes[rows], -1)
            if len(np.unique(codes[codes >= 0])) > 1:
                labels = attribute.groups or band_labels(attribute.edges)
                memberships[attribute.name] = Membership(list(map(str, labels)), codes)
        draws = uniform(self.seed ^ _TIES, self.sample.ids[rows])
        judge = OutcomeAuditor(outcome, self._targets[-1], memberships, selection, draws)
        return judge.audit(self._on_X[-1], plain.scores[-1], own.scores[-1])


def verdict_of(
    on_S: Probes,
    excess: Score,
    chance: float,
    margin: float = MARGIN,
    parts: Sequence[Aspect] = (),
    stated: Sequence[Aspect] = (),
) -> Verdict:
    """Return the first verdict that the scores support. They are those of an `AttributeAudit`."""
    linear, trees = (score.low - chance > margin for score in (on_S.linear, on_S.trees))
    supported = {
        # A classifier that overfits X can fall below chance, and beating it reveals nothing.
        Verdict.MORE_THAN_X: (linear or trees) and excess.low > MARGIN,
        Verdict.LINEAR: linear,
        Verdict.NONLINEAR: trees,
        Verdict.PART: any(each.leaks for each in parts),
        Verdict.HELD_OUT: any(each.leaks for each in stated),
    }
    return next((verdict for verdict, holds in supported.items() if holds), Verdict.NO_LEAK)


def _best(matrix: np.ndarray, target: Target) -> Score:
    return target.score(cross_validate(matrix, target).best)


def _stated(hiding: Hiding, asked: Sequence[Question]) -> tuple[Aspect, ...]:
    """Return the fit's readings for the questions `asked` of one attribute.

    Its failures for a crossing with that attribute, or for a small group of it, are among them.
    """
    names = [question.name for question in asked]
    own = [each for each in hiding.readings if each.name in names]
    own += [
        each
        for each in hiding.failures
        if each not in own and names[0] in re.split(" [×=] ", each.name)
    ]
    return tuple(Aspect(each.name, each.score, each.chance, each.leaks) for each in own)
