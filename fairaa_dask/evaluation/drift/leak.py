"""The check of whether the new rows' mixtures tell their groups better than the fit's did."""

from collections.abc import Iterator

import numpy as np

from fairaa_dask.classifiers import one_thread
from fairaa_dask.evaluation.drift.findings import Compared, DriftCheck, Topic
from fairaa_dask.evaluation.drift.reading import NewRows
from fairaa_dask.fit.result import FitResult
from fairaa_dask.mixers import mixer_of
from fairaa_dask.mixers.read_back import Trial, questions, read_back
from fairaa_dask.mixers.ties import values_identify
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.rows import uniform
from fairaa_dask.records.hiding import CLEAR_LEAK, Asked, Reading


def leak_checks(result: FitResult, new: NewRows) -> Iterator[DriftCheck]:
    """Yield a check for each attribute of a fair model, and for their crossing, if rows suffice.

    The classifiers get no more rows than the fit had. With more, they would find what the fit was
    too small to find, and that is no change.
    """
    if not (result.spec.fair and new.attributes):
        return
    rows, seed = new.mixed, result.outcome.seed
    known = np.all(rows.z < [each.levels or np.inf for each in result.attributes], axis=1)
    at = np.flatnonzero(known)
    at = np.sort(at[uniform(seed + 1, rows.ids[at]).argsort()[: result.outcome.n_samples]])
    if not len(rows := rows[at]):
        return
    draws = mixer_of(new.model).draws or RowDraws(0, by_values=values_identify(rows))
    trial = Trial.of(new.S[at], rows, draws.keys(rows), seed)
    for question in questions(result.attributes, rows.z, rows.untrimmed_weights):
        if question.asked is Asked.GROUPS:
            with one_thread():
                reading = read_back(question, [trial])
            if reading:
                yield _check(result, reading)


def _check(result: FitResult, now: Reading) -> DriftCheck:
    """Find a change if the new interval lies clearly above the fit's, both counted from chance."""
    sentence = (
        f"Classifiers read {result.provenance.codebook.label(now.name)!r} back from the new rows' "
        f"mixtures with a balanced accuracy of {now}"
    )
    before, most, words = _stated(result, now)
    drifted = most is not None and now.score.low - now.chance > max(0.0, most) + CLEAR_LEAK
    if not drifted and before is not None and now.score.low > before:
        words += (
            f" That rise does not count, as the two intervals are not {100 * CLEAR_LEAK:.0f} "
            "points apart."
        )
    figures = (Compared("balanced accuracy", before, now.score.value),)
    return DriftCheck(Topic.LEAK, now.name, drifted, sentence + words, figures)


def _stated(result: FitResult, now: Reading) -> tuple[float | None, float | None, str]:
    """Return the fit's figure, the most that it allows above chance, and the sentence's end."""
    for each in result.hiding.readings if result.hiding else ():
        if each.name == now.name:
            value = each.score.value
            return value, each.score.high - each.chance, f", against {value:.1%} in the fit."
    if (leak := result.leak) and not leak.left_out:
        words = f"; the fit expected at most {leak.expected:.1%} for any two groups."
        return None, 2 * (leak.expected - 0.5) * (1 - now.chance), words
    groups = {each.name for each in result.attributes if each.groups}
    for audited in result.audit.attributes if result.audit else ():
        if audited.name == now.name and audited.on_S and now.name in groups:
            score = audited.on_S.best
            words = f", against {score.value:.1%} in the model's stored audit."
            return score.value, score.high - (audited.chance or now.chance), words
    return None, None, "; the result holds no figure to compare that with."
