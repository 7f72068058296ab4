"""The mixer stage of a fit: from the solver's models to those that give the final mixtures."""

from collections.abc import Sequence
from dataclasses import replace

from fairaa_dask.fit.mixing import Scoring
from fairaa_dask.fit.mixing.draws import with_keys
from fairaa_dask.fit.mixing.max_leak import bound_leaks
from fairaa_dask.fit.options import MixerOptions
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.result import Fitted
from fairaa_dask.passes.reader import Reader


def mix(
    fits: Sequence[Fitted],
    models: Sequence[MixerOptions],
    prepared: Prepared,
    reader: Reader,
    scoring: Scoring,
) -> list[Fitted]:
    """Give each fit the mixer that its options ask for. Fits of one kind share their reads.

    The others keep the solver's mixtures. `scoring` concerns `equalize="auto"` alone.
    """
    mixed = dict(enumerate(fits))
    if budgets := {i: each.max_leak for i, each in enumerate(models) if each.max_leak}:
        requests = [(fits[i], budget) for i, budget in budgets.items()]
        bounded = bound_leaks(requests, prepared, _keyed(reader, prepared))
        mixed.update(zip(budgets, bounded, strict=True))
    if chosen := [
        i for i, each in enumerate(models) if each.equalize == "auto" and prepared.core.tss
    ]:
        from fairaa_dask.fit.mixing.hiding import hide  # its classifiers import slowly

        keyed = _keyed(reader, prepared)
        hidden = hide([fits[i] for i in chosen], prepared, keyed, scoring)
        mixed.update(zip(chosen, hidden, strict=True))
    return list(mixed.values())


def _keyed(reader: Reader, prepared: Prepared) -> Reader:
    """A reader that goes on from the solver's, and gives the keys for the rows' random numbers."""
    keyed = prepared.reader(with_keys(reader.data, prepared.mixer.draws), reader.progress)
    return replace(keyed, reads=reader.reads)
