"""A fitted model, (A, U), and the sums that one read of the data gives about it.

A blind model also holds a prediction of the attributes from the features, which it uses for Z.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax

from fairaa_dask.numerics.design import Design, reciprocal
from fairaa_dask.numerics.feature_maps import FeatureMap, LinearMap
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.mixing.grouping import Grouping
from fairaa_dask.numerics.moments import AttributeMoments, Moments
from fairaa_dask.numerics.rows import Rows

StoredArrays = dict[str, tuple[str, np.ndarray]]
"""Arrays by their names in a store, each with the names of its dimensions."""

_ERROR_VALUES = 2**19
"""Residuals are formed this many values at a time, which bounds the memory for wide rows."""
_RULED_OUT = -1e3
"""The logit of a group that the sample lacks. Its probability underflows to exactly 0."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """Gives each group's probability (logistic) and each continuous attribute's value (linear)."""

    inputs: LinearMap
    levels: tuple[int, ...]
    coefficients: np.ndarray
    intercept: np.ndarray

    @classmethod
    def fit(cls, inputs: LinearMap, levels: tuple[int, ...], sample: Rows) -> "Predictor":
        """Fit on `sample`. `inputs` must standardise, so the penalty treats all columns alike."""
        X, w = inputs.embed(sample.X), sample.w / sample.w.mean()
        parts = [
            _logistic(X, sample.z[:, u], w, count) if count else _linear(X, sample.z[:, u], w)
            for u, count in enumerate(levels)
        ]
        coefficients, intercept = (np.concatenate(part) for part in zip(*parts, strict=True))
        return cls(inputs, levels, coefficients, intercept)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """The predictions, (rows, m), for X of shape (rows, d): a column for each row of Z."""
        values = self.inputs.operand(X) @ self.coefficients.T + self.intercept
        first = 0
        for count in self.levels:
            if count:
                values[:, first : first + count] = softmax(values[:, first : first + count], axis=1)
            first += max(1, count)
        return values

    def log_odds(self, X: np.ndarray) -> np.ndarray:
        """For one attribute of two groups, the second's log-odds less a constant: shape (rows,)."""
        return self.inputs.embed(X) @ (self.coefficients[1] - self.coefficients[0])


@dataclass(frozen=True, eq=False)
class Fairness:
    """The Z that the S update sees. It has no rows in a plain model."""

    design: Design
    predictor: Predictor | None = None
    bands: Grouping | None = None
    """What turns continuous attributes into groups, if Z takes them in bands."""

    @classmethod
    def none(cls) -> "Fairness":
        return cls(Design.without_attributes())

    @property
    def sees_truth(self) -> bool:
        """Whether Z holds the attributes just as the user gave them."""
        return bool(self.design.levels) and self.predictor is None and self.bands is None

    def z(self, rows: Rows) -> np.ndarray:
        """The attributes, true or predicted, of shape (rows, attributes), as kernels take them."""
        z = self.predictor(rows.X) if self.predictor else rows.z
        return self.design.complete(self.bands.banded(z) if self.bands else z)


@dataclass(frozen=True, eq=False)
class OutlierRule:
    """A row is an outlier if its squared error in a plain linear model is above `cutoff`."""

    feature_map: LinearMap
    A: np.ndarray
    """That model's archetypes under its own `feature_map`, of shape (K, d)."""
    ridge: float
    cutoff: float


class Mixer(ABC):
    """Turns a row and its group into its mixture of a model's archetypes.

    Each kind of mixer also has a class method `fit`, which learns it from rows.
    """

    takes_sparse: ClassVar[bool] = True
    draws: RowDraws | None
    """The source of the rows' random numbers, if the mixer uses any."""

    @abstractmethod
    def apply(self, model: "Model") -> Callable[[Rows], np.ndarray]:
        """The function, for one thread, from a slab to its S, (rows, K), valid until the next."""

    @abstractmethod
    def sentence(self) -> str:
        """Say what the mixer does to the rows."""

    def drawing(self, draws: RowDraws) -> Self:
        """The same mixer with another source of random numbers."""
        return replace(self, draws=draws)  # type: ignore[type-var]

    def stored(self) -> tuple[dict[str, Any], StoredArrays]:
        """What a store holds of the mixer: facts as JSON, and arrays."""
        return {}, {}

    @classmethod
    def restored(cls, facts: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """The mixer whose `stored` form this is."""
        return cls()


@dataclass(frozen=True, eq=False)
class Model:
    """What turns a row into its mixture: the archetypes A, (K, d), and multipliers U, (m, K)."""

    feature_map: FeatureMap
    fairness: Fairness
    A: np.ndarray
    U: np.ndarray
    ridge: float
    mixer: Mixer | None = None
    """What gives the final mixtures, unless they are the solver's own."""
    outliers: OutlierRule | None = None
    """With `trim`, which rows do not count in the error."""

    @property
    def takes_sparse(self) -> bool:
        """Whether sparse rows get their mixtures without being made dense."""
        return isinstance(self.feature_map, LinearMap) and (
            not self.mixer or self.mixer.takes_sparse
        )

    def row_errors(self, rows: Rows, S: np.ndarray) -> np.ndarray:
        """‖x − sA‖² in the fitted space, of shape (rows,), for the mixtures S, (rows, K)."""
        feature_map, errors = self.feature_map, np.empty(len(rows))
        step = max(1, _ERROR_VALUES // max(rows.X.shape[1], self.A.shape[1]))
        for start in range(0, len(rows), step):
            at = slice(start, start + step)
            points = feature_map.embed(X := rows[at].dense().X)
            residual = points - S[at] @ self.A
            if (gaps := feature_map.gaps(X)) is not None:
                residual[gaps] = 0.0
            errors[at] = np.vecdot(residual, residual) + feature_map.unspanned(X, points)
        return errors

    def without_fairness(self) -> Self:
        """The model with the same archetypes, whose solver ignores a row's attributes."""
        return replace(self, fairness=Fairness.none(), U=np.zeros((0, len(self.A))), mixer=None)


@dataclass(frozen=True, eq=False)
class Sums:
    """Weighted sums over rows, with X centred and in the fitted space."""

    P: np.ndarray
    """SᵀS, of shape (K, K)."""
    Q: np.ndarray
    """SᵀX, of shape (K, d)."""
    ZS: np.ndarray
    H: np.ndarray
    """The blocks of the dual's Hessian, as `Design.blocks` lists them."""
    group_sums: np.ndarray
    """Σ w_i e_i s_iᵀ for the true attributes, from which the gap follows."""
    filled: float = 0.0
    """What completing the rows with gaps has added to ‖X‖². Q is summed over the completed rows."""

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def rss(self, tss: float, A: np.ndarray) -> float:
        """‖X − SA‖² for archetypes A of shape (K, d), where `tss` is ‖X‖² over observed entries."""
        return tss + self.filled + float(np.vdot(self.P @ A - 2 * self.Q, A))

    def slope(self, A: np.ndarray) -> np.ndarray:
        """PA − Q, half the gradient in A. Its product with a row is half that row's entry of ∇C."""
        return self.P @ A - self.Q


def predicted_design(true: Design, predictions: Moments) -> Design:
    """Z for the predictions: each is a continuous attribute, on the true attribute's scale."""
    count = len(predictions.mean)
    groups = (np.zeros(0),) * count
    design = AttributeMoments((0,) * count, true.weight, groups, predictions).design(balanced=True)
    informative = reciprocal(design.scale[:count]) > 0
    return replace(design, scale=np.append(true.scale[:count] * informative, 0.0))


def _logistic(
    X: np.ndarray, codes: np.ndarray, w: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, (count, d), and intercepts that predict `codes` from X, (rows, d)."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression  # slow to import, and seldom needed

    coefficients, intercept = np.zeros((count, X.shape[1])), np.full(count, _RULED_OUT)
    present = np.unique(codes).astype(int)
    intercept[present] = 0.0
    if len(present) > 1:
        with warnings.catch_warnings():
            # Any prediction gives a valid blind model, and the true gap is reported.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(max_iter=300).fit(X, codes.astype(int), sample_weight=w)
        fitted = present[-len(model.coef_) :]  # of two classes, only the second has a row
        coefficients[fitted], intercept[fitted] = model.coef_, model.intercept_
    return coefficients, intercept


def _linear(X: np.ndarray, values: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, (1, d), and intercept that predict `values` from X, (rows, d)."""
    from sklearn.linear_model import Ridge

    model = Ridge().fit(X, values, sample_weight=w)
    return model.coef_[None, :], np.array([model.intercept_])
