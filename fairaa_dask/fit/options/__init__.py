"""`Spec`: an estimator's parameters, checked once and sorted by the stage that they govern."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self, cast

import numpy as np

from fairaa_dask.fit.options import parsing
from fairaa_dask.fit.options.conflicts import in_effect, refuse_conflicts
from fairaa_dask.fit.options.parsing import Params
from fairaa_dask.fit.options.stages import (
    BY_INPUT,
    DROPPING,
    CoreOptions,
    EncoderOptions,
    MixerOptions,
    ReadOptions,
    RunOptions,
)
from fairaa_dask.inputs.adapters import Coding, InputOptions
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder import Missing, logged
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.numerics.kernels import CALLABLE

__all__ = [
    "DROPPING",
    "CoreOptions",
    "EncoderOptions",
    "MixerOptions",
    "ReadOptions",
    "RunOptions",
    "Spec",
    "needs_whole_rows",
]

_NOT_STORED = {
    "verbose": False,
    "work_dir": None,
    "checkpoint": None,
    "infers": True,
    "keep_gaps": True,
}
"""The parameters that say how one fit ran, with the values that a stored model has for them."""
_LEFT_TO_DEFAULT = "left_to_default"
"""Among the stored parameters, the names of those that hold the default for their kind of input."""


@dataclass(frozen=True, eq=False)
class Spec:
    """One of the four estimators by name, with the options of each stage."""

    estimator: str
    params: Params
    """The parameters by name, to be stored or repeated. What acts on one asks its stage."""
    encoder: EncoderOptions
    core: CoreOptions
    mixer: MixerOptions
    run: RunOptions
    reading: ReadOptions

    @classmethod
    def of(cls, estimator: str, params: Params, *, stored: bool = False) -> Self:
        """Check the parameters. Whether they can be combined is not asked again if `stored`."""
        every = {**_NOT_STORED, **params} if stored else params
        encoder, core = parsing.encoder_options(every), parsing.core_options(every, stored=stored)
        mixer, run = parsing.mixer_options(every, core), parsing.run_options(every)
        if not stored:
            refuse_conflicts(in_effect(encoder, core, mixer, keep_errors=run.keep_errors))
        return cls(estimator, params, encoder, core, mixer, run, parsing.read_options(every))

    @property
    def fair(self) -> bool:
        """Whether the estimator acts on the sensitive attributes."""
        return self.core.fair

    @property
    def given(self) -> dict[str, Any]:
        """The parameters that ask for this fit: those that `for_data` chose as usual are None."""
        return {**self.params, **dict.fromkeys(self.params.get(_LEFT_TO_DEFAULT, ()))}

    @property
    def input(self) -> InputOptions:
        """How to read the data that a Python caller gives to `fit`.

        A fair fit has no attribute among its features. A kernel matrix is no table.
        """
        encoder, known = self.encoder, self.core.archetypes
        table = TableOptions(
            columns=known.table_columns(encoder.categorical) if known else (),
            categorical=encoder.categorical,
            ordinal=encoder.ordinal,
            na=encoder.na,
            as_is=encoder.as_is,
            missing=None if encoder.missing == BY_INPUT else cast(Missing, encoder.missing),
            infers=encoder.infers,
        )
        return InputOptions(
            coding=Coding(
                None if self.core.precomputed else table,
                ids=encoder.id,
                without_attributes=self.fair and encoder.infers,
            ),
            use_rep=encoder.use_rep,
            n_components=encoder.n_components,
            work_dir=self.run.work_dir,
            init_labels=self.core.init_labels,
        )

    def with_params(self, **changes: Any) -> Self:
        """The spec with these parameters changed."""
        return self.of(self.estimator, {**self.params, **changes})

    def for_data(self, data: Data) -> Self:
        """The spec with the `scale` and the `missing` that suit these data, where it gives none.

        A table has defaults of its own, unless it was read without inferring anything. The gaps
        of a table that was read with `missing="mean"` are filled.
        """
        params, encoder = dict(self.params), data.provenance.encoder
        expects_gaps = encoder or data.has_missing_calls
        usual = {"missing": "ignore" if expects_gaps and not needs_whole_rows(params) else "error"}
        if encoder and not self.encoder.standardize:
            # The chi-squared kernel compares counts, and takes no negative value.
            counts = self.core.kernel and self.core.kernel.function == "chi2"
            usual["scale"] = "none" if counts else "auto"
        chosen = dict(usual)
        if encoder and not encoder.infers and "scale" in usual:
            chosen["scale"] = "none"
        if encoder and encoder.missing != "ignore":
            chosen["missing"] = encoder.missing
        unset = [name for name in chosen if params[name] is None]
        params |= {name: chosen[name] for name in unset}
        if data.provenance.has_gaps and params["missing"] != "ignore":
            params["missing"] = "mean"
        params[_LEFT_TO_DEFAULT] = [name for name in unset if params[name] == usual[name]]
        return self.of(self.estimator, params)

    def with_start_for(self, data: Data) -> Self:
        """The spec whose starting archetypes, if it has any, are in the units that `data` give."""
        init = self.core.init
        if known := self.core.archetypes:
            init = known.matched(data.feature_names, data.X.shape[1])
        start = init if isinstance(init, str) else logged(init, data.log)
        return replace(self, core=replace(self.core, init=start))

    def as_stored(self, seed: int) -> Self:
        """The spec that repeats a fit with this seed, in values that a store can hold."""
        params = {name: value for name, value in self.params.items() if name not in _NOT_STORED}
        if not isinstance(params["init"], str):
            params["init"] = np.array(params["init"], np.float64)
        if self.core.archetypes:
            params["archetypes"] = asdict(self.core.archetypes)
        if self.core.kernel and callable(self.core.kernel.function):
            params["kernel"] = CALLABLE
        return self.of(self.estimator, params | {"random_state": seed}, stored=True)


def needs_whole_rows(params: Params) -> bool:
    """Tell from its parameters, or a command's, whether a model cannot leave gaps out."""
    return params.get("solver") == "pgd" or params.get("kernel") is not None
