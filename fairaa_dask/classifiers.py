"""Classifiers try to predict an attribute from a matrix, and are scored on held-out rows.

For a continuous attribute they are regressors. The paper's two measures of how far apart the groups
lie in S, the MMD and the accuracy of logistic regression, use the same rows.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils import gen_batches
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import ThreadpoolController

from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.rows import Rows, uniform
from fairaa_dask.records.audit import MARGIN, Probes, Score

FEWEST_ROWS = 60
"""With fewer effective rows, the intervals are too wide for a verdict."""

FEWEST_GROUP_ROWS = 20
"""A group with fewer effective rows is left out, since its recall would be mostly noise."""

_MOST_ROWS = 8_000
"""The classifiers see about this many rows at most. More narrow the intervals, but take longer."""

_MOST_VALUES = 2**24
"""Wide data get fewer rows, so that their copy in single precision stays near 64 MiB."""

_DRAW = 0x5EED
"""Changes the seed, so that this draw is independent of the one that chose the sample."""

_SHARED_TRAINING = 2.0
"""Each held-out row helps to train the other folds, which can double a score's variance."""


MANY_GROUPS = 10
"""Boosting grows a tree for each group in each round. Past this, a forest takes its place."""

_TREE_COLUMNS = 48
"""The trees see at most this many columns, because their time grows with each."""

_COMPONENTS = 16
"""Of a wider matrix, this many of the columns shown are principal components."""

_BLOCK_VALUES = 2**20
"""Standardising works on this many values at once, which is 8 MiB in double precision."""

_FEATURE_QUANTILES = 12
"""A single feature is cut at this many quantiles: enough for a curve, with rows in each bin."""

_MMD_ROWS = 4_000
"""The MMD uses about this many rows at most, because its time grows with their square."""

_LOGISTIC_VALUES = 2**20
"""This bounds rows × groups, and so the time, of the paper's logistic regression."""

_OPENMP = ThreadpoolController().select(user_api="openmp")
"""The runtime that scikit-learn loaded. Finding it takes as long as a small classifier does."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimate is a score with each row's part in its error, so that paired ones subtract."""

    value: float
    influence: np.ndarray
    floor: float
    """Added to the variance: with no miss among the rows, a miss is still possible."""
    guesses: np.ndarray
    """The held-out predictions that were scored, (rows,), or for an AUC (rows, groups)."""
    auc: "Estimate | None" = None
    """For an outcome's classes, the AUC of the same classifier."""

    def __sub__(self, other: "Estimate") -> "Estimate":
        influence = self.influence - other.influence
        return replace(self, value=self.value - other.value, influence=influence)

    def score(self, lowest: float = -np.inf, highest: float = np.inf) -> Score:
        """Return the value with its 95% interval, clipped to the given range."""
        half = 1.96 * (_SHARED_TRAINING * (self.influence @ self.influence + self.floor)) ** 0.5
        low, high = np.clip([self.value - half, self.value + half], lowest, highest)
        return Score(float(self.value), float(low), float(high))


@dataclass(frozen=True, eq=False)
class Target:
    """A target is one attribute to predict. Each array has an entry for each row used."""

    rows: np.ndarray
    """Positions in the sample."""
    groups: np.ndarray
    """Codes from 0 without gaps. A continuous attribute has one group."""
    y: np.ndarray
    """The codes, or the standardised values."""
    weights: np.ndarray
    """In proportion to the weight of the data that each row stands for."""
    probabilities: np.ndarray
    """Each row's chance of being here."""
    turns: np.ndarray
    """Each row's place in a random order of its group, from 0."""
    continuous: bool
    left_out: tuple[str, ...]
    balanced: bool = True
    """Whether every group counts equally, as an attribute's do, or by its size, as an outcome's."""

    @classmethod
    def of(
        cls, attribute: Attribute, z: np.ndarray, sample: Rows, probabilities: np.ndarray, seed: int
    ) -> "Target":
        """Choose a bounded part of the sample, thinning large groups and keeping small ones.

        `z` and `probabilities` have an entry for each row of the sample.
        """
        codes = z.astype(np.intp) if attribute.groups else np.zeros(len(z), np.intp)
        sizes, turns = np.bincount(codes), _turns(codes, uniform(seed ^ _DRAW, sample.ids))
        most = _most_per_group(sizes, min(_MOST_ROWS, _MOST_VALUES // sample.X.shape[1]))
        probabilities = probabilities * np.minimum(1.0, most / sizes[codes])
        weights = sample.w / probabilities * (turns < most)
        weights /= weights.max()  # they are squared, so their unit must not matter
        enough = effective_rows(codes, weights, attribute.levels) >= FEWEST_GROUP_ROWS - 1e-6
        rows = np.flatnonzero((weights > 0) & enough[codes])
        groups = np.unique(codes[rows], return_inverse=True)[1]
        labels = zip(attribute.groups or (), enough, strict=False)
        return cls(
            rows=rows,
            groups=groups,
            y=groups if attribute.groups else _z_scores(z[rows]),
            weights=weights[rows],
            probabilities=probabilities[rows],
            turns=turns[rows],
            continuous=not attribute.groups,
            left_out=tuple(str(label) for label, tested in labels if not tested),
        )

    @cached_property
    def n_groups(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    @property
    def judgeable(self) -> bool:
        """Whether there are enough rows, and more than one value, for a verdict."""
        rows = effective_rows(self.groups, self.weights).sum()
        return bool(rows >= FEWEST_ROWS - 1e-6 and np.ptp(self.y) > 0)

    @property
    def chance(self) -> float:
        """The score of a guess that ignores the row."""
        if self.continuous:
            return 0.0
        return 1 / self.n_groups if self.balanced else float(self.priors.max())

    @property
    def priors(self) -> np.ndarray:
        """Each group's total of `shares`, of shape (groups,)."""
        return np.bincount(self.groups, self.shares)

    @cached_property
    def shares(self) -> np.ndarray:
        """Weights that add up to 1, with the same total for every group if `balanced`."""
        if not self.balanced:
            return self.weights / self.weights.sum()
        return self.weights / np.bincount(self.groups, self.weights)[self.groups] / self.n_groups

    def folds(self) -> list[np.ndarray]:
        """Return each fold's mask of held-out rows. Few rows get more folds, to train on more."""
        count = 2 if len(self.rows) > 1_000 else 3
        return [self.turns % count == fold for fold in range(count)]

    def estimate(self, guesses: np.ndarray) -> Estimate:
        """Score held-out guesses, (rows,), by (balanced) accuracy or R², linearised in the rows."""
        shares = self.shares
        if self.continuous:
            errors = np.square(self.y - guesses)
            spread = np.square(self.y - shares @ self.y)
            variance = shares @ spread
            missed = shares @ errors / variance
            influence = shares * (missed * spread - errors) / variance
            return Estimate(1 - missed, influence, 0.0, guesses)
        hits = guesses == self.y
        recalls = np.bincount(self.groups, shares * hits) / self.priors
        one_row = self.priors / effective_rows(self.groups, shares)
        influence = shares * (hits - recalls[self.groups])
        return Estimate(1 - shares @ ~hits, influence, one_row @ one_row, guesses)

    def auc(self, chances: np.ndarray) -> Estimate:
        """Score held-out probabilities, (rows, groups), by the mean AUC of each against the rest.

        A row's influence is DeLong's: the share of the other side that it is ranked rightly with.
        """
        value, influence, G = 0.0, np.zeros(len(self.y)), self.n_groups
        for group, column in enumerate(chances.T):
            inside, levels = self.groups == group, np.unique(column, return_inverse=True)[1]
            own, rest = (self.shares * side / (self.shares @ side) for side in (inside, ~inside))
            own_below, rest_below = (
                (mass.cumsum() - mass / 2)[levels]
                for mass in (np.bincount(levels, own), np.bincount(levels, rest))
            )
            area = own @ rest_below
            value += area / G
            influence += (own * (rest_below - area) + rest * (1 - own_below - area)) / G
        return Estimate(
            value, influence, effective_rows(self.groups, self.shares).min() ** -2, chances
        )

    def score(self, estimate: Estimate) -> Score:
        """Give an estimate its interval, within the measure's range."""
        return estimate.score(-np.inf if self.continuous else 0.0, 1.0)


@dataclass(frozen=True, eq=False)
class ClassifierScores:
    """These are the held-out scores of both classifiers on one matrix."""

    linear: Estimate
    trees: Estimate

    @property
    def best(self) -> Estimate:
        return max(self.linear, self.trees, key=attrgetter("value"))

    def probes(self, target: Target) -> Probes:
        return Probes(target.score(self.linear), target.score(self.trees))


@contextmanager
def one_thread() -> Iterator[None]:
    """Run the classifiers on one thread, which keeps their scores the same on every machine."""
    with one_blas_thread(), _OPENMP.limit(limits=1):
        yield


def one_row_per_person(
    people: np.ndarray, ids: np.ndarray, w: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Choose a random row of each person, and return its position and the person's total weight.

    Otherwise a classifier would recognise a person whom it was trained on, and seem to read the
    attribute. The arrays given are (rows,), and those returned (people,).
    """
    order = uniform(seed, ids).argsort()
    _, first, person = np.unique(people[order], return_index=True, return_inverse=True)
    return order[first], np.bincount(person, w[order])


def cross_validate(matrix: np.ndarray, target: Target) -> ClassifierScores:
    """Score both classifiers on `matrix`, of shape (the sample's rows, any columns)."""
    X = _standardised(matrix, target.rows)
    if X.shape[1] <= _TREE_COLUMNS:
        binned = _binned(X)
        return ClassifierScores(
            _held_out(_linear, target, lambda _: X), _held_out(_trees, target, lambda _: binned)
        )
    components = _components(X)

    def narrowed(width: int, training: np.ndarray) -> np.ndarray:
        if X.shape[1] <= width:
            return X
        return np.hstack([X[:, _ranking(X, target, training)[: width - _COMPONENTS]], components])

    width = 1_024 if target.n_groups <= MANY_GROUPS else 128
    # Among many columns a faint signal drowns, and X would seem to hold less than S does.
    views = partial(narrowed, width), lambda _: components
    tried = (_held_out(_linear, target, view) for view in views)
    linear = max(tried, key=lambda each: (each.auc or each).value)
    trees = _held_out(_trees, target, lambda rows: _binned(narrowed(_TREE_COLUMNS, rows)))
    return ClassifierScores(linear, trees)


def telling_columns(matrix: np.ndarray, target: Target) -> list[tuple[int, bool, Score]]:
    """Find the columns of `matrix` that alone recover the attribute, the most telling first.

    Each comes as its number, whether it is its gaps that tell, and its held-out score.
    """
    X, d = _standardised(matrix, target.rows), matrix.shape[1]
    columns = _ranking(X, target, np.ones(len(X), bool))[:_TREE_COLUMNS]
    sources = np.r_[np.arange(d), _columns_with_gaps(matrix, target.rows)]
    found = [
        (int(sources[j]), bool(j >= d), target.score(_looked_up(bins.astype(np.intp), target)))
        for j, bins in zip(columns, _binned(X[:, columns], _FEATURE_QUANTILES).T, strict=True)
    ]
    telling = (each for each in found if each[2].low - target.chance > MARGIN)
    return sorted(telling, key=lambda each: -each[2].value)


def _looked_up(bins: np.ndarray, target: Target) -> Estimate:
    """Score the table that gives each of `bins`, (rows,), its likeliest group or its mean value."""
    guesses, G = np.empty(len(bins)), target.n_groups
    for held_out in target.folds():
        w = target.shares * ~held_out
        mass = np.bincount(bins * G + target.groups, w, (bins.max() + 1) * G).reshape(-1, G)
        if target.continuous:
            table = np.bincount(bins, w * target.y) * reciprocal(mass[:, 0])
        else:
            table = mass.argmax(axis=1)
        guesses[held_out] = table[bins[held_out]]
    return target.estimate(guesses)


def squared_mmd(S: np.ndarray, target: Target) -> float:
    """Return the squared MMD of S, (the target's rows, K), as a mean over pairs of groups.

    The kernel is exp(−‖s − t‖²). On all of a data set's rows this is the plain statistic. On a
    sample, the excess that comes from pairing each sampled row with itself is taken off.
    """
    G, most = target.n_groups, max(FEWEST_GROUP_ROWS, _MMD_ROWS // target.n_groups)
    kept = target.turns < most
    S, groups, weights = S[kept].astype(np.float64), target.groups[kept], target.weights[kept]
    probabilities = (
        target.probabilities[kept] * np.minimum(1.0, most / np.bincount(target.groups))[groups]
    )
    shares = weights / np.bincount(groups, weights)[groups]
    means = csr_array((shares, (groups, np.arange(len(S)))))
    products = np.zeros((G, G))
    for rows in gen_batches(len(S), 256):
        products += means[:, rows] @ (means @ rbf_kernel(S, S[rows], gamma=1.0)).T
    within = products.diagonal()
    variance = (1 - within) / (1 - np.bincount(groups, shares**2))
    excess = variance * np.bincount(groups, shares**2 * (1 - probabilities))
    between = (products.sum() - within.sum()) / (G * (G - 1))
    return max(0.0, 2 * float((within - excess).mean() - between))


def logistic_accuracy(S: np.ndarray, target: Target) -> tuple[float, float]:
    """Return the accuracy of logistic regression on S, and the largest group's share.

    S has shape (the target's rows, K), and is split 70/30. Groups count by their size in the data,
    as in the paper, so that share is the level to beat.
    """
    most = max(FEWEST_GROUP_ROWS // 2, _LOGISTIC_VALUES // target.n_groups**2)
    tested = np.isin(target.turns % 10, (2, 5, 8))
    totals = np.bincount(target.groups, target.weights)

    def part(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        groups, weights = target.groups[rows], target.weights[rows]
        weights = weights * (totals / np.bincount(groups, weights))[groups]
        return S[rows].astype(np.float64), groups, weights / weights.mean()

    classifier = _logistic(*part(~tested & (target.turns < most)))
    unseen, groups, weights = part(tested)
    accuracy = np.average(_predictions(classifier, unseen) == groups, weights=weights)
    return float(accuracy), float(totals.max() / totals.sum())


def _predictions(classifier: Any, X: np.ndarray) -> np.ndarray:
    """Predict (rows,) from X in batches, since every row is scored against every group."""
    return np.concatenate([classifier.predict(X[rows]) for rows in gen_batches(len(X), 2_048)])


def _logistic(X: np.ndarray, y: np.ndarray, w: np.ndarray, C: float = 1.0) -> LogisticRegression:
    """Fit logistic regression to X, (rows, columns), with labels y and weights w, (rows,)."""
    with warnings.catch_warnings():
        # The score is held out, so it is true of this classifier wherever the optimiser stopped.
        warnings.simplefilter("ignore", ConvergenceWarning)
        # Scaling the weights is the same as setting C, which scikit-learn 1.10 deprecates.
        return LogisticRegression().fit(X, y, sample_weight=C * w)


def _turns(codes: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return each row's rank within its group, from 0, by its uniform draw. All are (rows,)."""
    sizes = np.bincount(codes)
    return rankdata(codes + draws / 2, "ordinal").astype(int) - 1 - (sizes.cumsum() - sizes)[codes]


def _most_per_group(sizes: np.ndarray, total: int) -> int:
    """Return the largest cap on a group that keeps to `total` rows, yet allows a verdict."""
    ascending = np.sort(sizes)
    below = ascending.cumsum() - ascending
    cap = ((total - below) // np.arange(len(sizes), 0, -1)).max()
    return int(max(cap, 2 * FEWEST_GROUP_ROWS, 2 * FEWEST_ROWS // len(sizes)))


def effective_rows(codes: np.ndarray, weights: np.ndarray, count: int = 0) -> np.ndarray:
    """Return Kish's effective number of rows for each group, of shape (groups,)."""
    totals, squares = np.bincount(codes, weights, count), np.bincount(codes, weights**2, count)
    return totals**2 / np.where(squares > 0, squares, 1.0)


def _z_scores(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1.0) if len(values) else values


def _held_out(
    fit: Callable[..., Any], target: Target, view: Callable[[np.ndarray], np.ndarray]
) -> Estimate:
    """Score one classifier over the folds.

    `view` takes a mask of the training rows, and gives the classifier's columns for all rows.
    """
    guesses = np.empty(len(target.y))
    chances = (
        None if target.balanced or target.continuous else np.empty((len(guesses), target.n_groups))
    )
    for held_out in target.folds():
        X, weights = view(~held_out), target.shares[~held_out] * len(guesses)
        classifier = fit(X[~held_out], target.y[~held_out], weights, target)
        guesses[held_out] = _predictions(classifier, X[held_out])
        if chances is not None:
            chances[held_out] = classifier.predict_proba(X[held_out])
    return replace(target.estimate(guesses), auc=None if chances is None else target.auc(chances))


def _linear(X: np.ndarray, y: np.ndarray, w: np.ndarray, target: Target) -> Any:
    """Fit the linear model that suits the target to X, (rows, columns), with weights w."""
    if target.continuous:
        return Ridge(alpha=X.shape[1]).fit(X.astype(np.float64), y, sample_weight=w)
    if target.n_groups <= MANY_GROUPS:
        return _logistic(X, y, w, C=min(1.0, 16 / X.shape[1]))
    # The shrinkage is for S, whose columns add up to 1.
    return LinearDiscriminantAnalysis("lsqr", shrinkage=0.01, priors=target.priors).fit(X, y)


def _trees(X: np.ndarray, y: np.ndarray, w: np.ndarray, target: Target) -> Any:
    """Fit the tree ensemble that suits the target to X, (rows, columns), with weights w."""
    if target.n_groups > MANY_GROUPS:
        # Every node of a forest holds a count for each group.
        leaves = 2**17 // target.n_groups
        forest = ExtraTreesClassifier(30, min_samples_leaf=3, max_leaf_nodes=leaves, random_state=0)
        return forest.fit(X, y, sample_weight=w)
    rounds = 40 if target.n_groups <= 2 else max(12, 80 // target.n_groups)
    booster = HistGradientBoostingRegressor if target.continuous else HistGradientBoostingClassifier
    return booster(
        learning_rate=(4 if target.continuous else 8) / max(rounds, 20),
        max_iter=rounds,
        max_leaf_nodes=24,
        min_samples_leaf=int(np.clip(len(X) // 30, 5, 20)),
        l2_regularization=1.0,
        early_stopping=False,
        random_state=0,
    ).fit(X, y, sample_weight=w)


def _standardised(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return one standardised float32 copy of these rows, with missing values at the mean.

    Where a value is missing can itself tell the attribute. So after the matrix's own columns comes
    one that marks the gaps of each of `_columns_with_gaps`.
    """
    d, with_gaps = matrix.shape[1], _columns_with_gaps(matrix, rows)
    sources = np.r_[np.arange(d), with_gaps]
    X = np.empty((len(rows), len(sources)), np.float32)
    for columns in gen_batches(X.shape[1], max(1, _BLOCK_VALUES // len(rows))):
        block = matrix[np.ix_(rows, sources[columns])].astype(np.float64)
        marks = block[:, max(0, d - columns.start) :]
        marks[:] = np.isnan(marks)
        absent = np.isnan(block)
        block -= np.nansum(block, axis=0) / np.maximum(1, (~absent).sum(axis=0))
        block[absent] = 0.0
        spread = block.std(axis=0)
        X[:, columns] = block / np.where(spread > 0, spread, np.inf)
    return X


def _columns_with_gaps(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the numbers of the columns that are missing in some of these rows, but not in all."""
    absent = np.isnan(matrix)[rows]
    return np.flatnonzero(absent.any(axis=0) & ~absent.all(axis=0))


def _binned(X: np.ndarray, quantiles: int = 126) -> np.ndarray:
    """Replace each value of X, (rows, columns), by its place among its column's quantiles.

    Boosting would bin by weight, and slowly. A value that is itself a quantile gets a bin of its
    own, so ties stay apart from near misses.
    """
    edges = np.quantile(X, np.linspace(0, 1, quantiles), axis=0, method="nearest").T
    bins = [
        np.searchsorted(cuts, column) + np.searchsorted(cuts, column, "right")
        for cuts, column in zip(edges, X.T, strict=True)
    ]
    return np.array(bins, np.float32).T


def _components(X: np.ndarray) -> np.ndarray:
    """Return X's leading principal components, of shape (rows, `_COMPONENTS`)."""
    return randomized_svd(X, _COMPONENTS, n_iter=2, random_state=0)[0] * np.float32(len(X) ** 0.5)


def _ranking(X: np.ndarray, target: Target, training: np.ndarray) -> np.ndarray:
    """Order the columns by how much their mean moves with the attribute in the training rows."""
    values = target.shares * training * (target.y if target.continuous else 1.0)
    Z = csr_array((values.astype(np.float32), (target.groups, np.arange(len(X)))))
    moved = sum(np.square(Z[[group]] @ X)[0] for group in range(target.n_groups))
    return np.argsort(-moved, kind="stable")
