"""`drift` tells whether new rows still resemble those that a model was fitted to.

`reading` makes the one read. `columns`, `rows` and `leak` hold the checks, which rest on the tests
in `testing`, and `findings` holds what the user gets.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import Archetypes, result_of
from fairaa_dask.evaluation.drift.columns import ColumnChecks
from fairaa_dask.evaluation.drift.findings import Drift, DriftCheck, Topic
from fairaa_dask.evaluation.drift.leak import leak_checks
from fairaa_dask.evaluation.drift.reading import NewRows
from fairaa_dask.evaluation.drift.rows import RowChecks
from fairaa_dask.fit.reference.measuring import reference_of
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.transform import new_data, weights_in
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder.wording import joined

_FEW_ROWS = 100
"""With fewer rows on either side, a quiet result says little."""


def drift(
    model: Archetypes, X: Any, *, sensitive_features: Any = None, sample_weight: Any = None
) -> Drift:
    """Compare new rows with those that a model was fitted to, and name what has changed.

    It compares each column's values, gaps and labels, the segments' shares, the explained variance,
    the groups' shares and a fair model's leak. A change counts if it is both beyond chance and
    large enough to matter. X is read once, and the fit's data are not needed.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    X : array or frame of shape (n, d), or a grid
        The new rows. Gaps, and labels or groups that the fit did not see, are counted and are no
        error.
    sensitive_features : array, frame, dict or names, optional
        These rows' attributes, as for `transform`.
    sample_weight : array of shape (n,) or a name, optional
        How much each row counts. If `fit` took weights by name, they are looked for in X.

    Returns
    -------
    Drift
        Print it, or use its `drifted`, `columns`, `changes` and `to_json()`. `write_report` makes
        a page of it.

    Notes
    -----
    A mean must move by 0.2 standard deviations, and a share by a Cohen's h of 0.15, which is from
    50% to 57.5%, from 10% to 15%, or from 0% to 0.6%. Chance is ruled out by a z-test or a G-test,
    with Bonferroni's correction. Weights count in all but the shares of dropped rows and outliers.

    - A numeric column is compared by its mean, and by its shares under up to 13 round numbers. Of
      over 256 columns, all but the most telling are compared by their means and gaps alone.
    - Unseen labels count if they are commoner than the labels that the fit saw only once.
    - A segment's share must move by over half the share of the rows that make up the archetypes.
    - A model explains its own n rows best, so their errors are first multiplied by
      1.2 (n + K) / (n − K), and raised by 3% of the variance.
    - The attribute must be read back over 4 points better than in the fit, beyond both intervals.
      The classifiers get no more rows than the fit had, so use `audit` for the size of a leak.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, drift
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 600)
    >>> model = AA(3, random_state=0).fit(X[:300])
    >>> drift(model, X[300:]).drifted
    False
    >>> drift(model, X[300:] * [1, 100, 1]).columns
    ['feature 1']
    """
    result = tolerant(result_of(model))
    sample_weight = weights_in(result, X, sample_weight)
    return drift_of(result, new_data(result, X, sensitive_features, sample_weight))


def tolerant(result: FitResult) -> FitResult:
    """Return the result, set to read the gaps and the unseen labels that it might refuse."""
    missing = result.reading.missing
    if missing == "error":
        missing = "mean" if result.spec.core.kernel else "ignore"
    return replace(result, reading=replace(result.reading, missing=missing, unseen="missing"))


def drift_of(result: FitResult, data: Data, name: str | None = None) -> Drift:
    """Compare `data`, which may have a `name`, with the fit of a `tolerant` result."""
    if result.outcome.n_samples <= len(result.archetypes):
        raise InputError(
            "This model was fitted to no rows but its archetypes, so there is nothing to compare "
            "new rows with. Fit it to rows of your own, with `archetypes` to keep those."
        )
    sides = result, reference_of(result), (new := NewRows.read(result, data))
    checks: list[DriftCheck] = []
    notes: list[str] = []
    if not result.spec.core.precomputed:
        columns = ColumnChecks(*sides)
        checks, notes = [*columns.checks()], [*columns.notes()]
    checks += [*RowChecks(*sides).checks(), *leak_checks(result, new)]
    notes += _notes(result, data, new, checks)
    return Drift(
        identity=result.identity,
        data=name,
        date=date.today().isoformat(),
        n_rows=new.n_kept,
        n_fit_rows=result.outcome.n_samples,
        checks=tuple(checks),
        notes=tuple(notes),
    )


def _notes(
    result: FitResult, data: Data, new: NewRows, checks: Sequence[DriftCheck]
) -> Iterator[str]:
    """Say what was not checked, and how far the figures can be trusted."""
    topics, outcome, reference = {x.topic for x in checks}, result.outcome, reference_of(result)
    if reference.note:
        yield reference.note
    if result.spec.core.precomputed:
        yield "Not checked: the columns and the rows' errors, which a precomputed kernel lacks."
    if result.attributes and not new.attributes:
        names = joined(each.name for each in result.attributes)
        lost = "the groups and the leak" if result.spec.fair else "the groups"
        yield f"Not checked: {lost}, since the new rows came without {names}."
    elif result.spec.fair and Topic.LEAK not in topics:
        yield "Not checked: the leak, since the rows or the groups are too few."
    if result.weighted != (data.weights is not None):
        sides = ("fit's", "new") if data.weights is None else ("new", "fit's")
        yield (
            "The {} rows have weights and the {} rows have none, which alone can make them differ "
            "(see `sample_weight`).".format(*sides)
        )
    if min(new.n_kept, outcome.n_samples) < _FEW_ROWS:
        yield "With so few rows, only a very large change can be told from chance."
    if reference.has_bins and not (reference.is_complete and new.is_complete):
        yield "A share of values under or over a number is estimated from a sample of the rows."
