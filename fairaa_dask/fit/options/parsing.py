"""Checking the estimators' parameters one by one, and sorting them into the stages' options."""

import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.fit.options.stages import (
    BY_INPUT,
    CoreOptions,
    EncoderOptions,
    KernelOptions,
    MixerOptions,
    ReadOptions,
    RunOptions,
)
from fairaa_dask.inputs.attributes.kinds import KINDS
from fairaa_dask.inputs.known_archetypes import KnownArchetypes
from fairaa_dask.inputs.labels import column_labels
from fairaa_dask.limits import MAX_ARCHETYPES, MAX_GROUPS, MAX_LANDMARKS
from fairaa_dask.numerics.kernels import CALLABLE, KERNELS, PRECOMPUTED, check_parameters
from fairaa_dask.solvers import SOLVERS
from fairaa_dask.solvers.starts import INITS

Params = Mapping[str, Any]
"""An estimator's parameters by name. Only some have those of fairness, or of a kernel."""

_MISSING = ("error", "ignore", "drop", "mean")
_MAX_TRIM = 0.25
"""The search for outliers first sets aside twice the share, which must leave most of the rows."""
_PLAIN = {"fairness": None, "lam": None, "blind": False, "bands": None}
"""What a plain model has in effect for the parameters that only fair ones take."""


def encoder_options(params: Params) -> EncoderOptions:
    """Check the parameters that govern how the input becomes numbers."""
    params = {**_PLAIN, **params}
    scale, missing, components = params["scale"], params["missing"], params["n_components"]
    scale = "none" if scale is None else _choice("scale", scale, ("auto", "none"), " or None")
    return EncoderOptions(
        standardize=_flag("standardize", params["standardize"]),
        scale=None if scale == "none" else scale,
        missing=BY_INPUT if missing is None else _choice("missing", missing, _MISSING),
        log=tuple(params["log"] or ()),
        na=tuple(params["na"] or ()),
        categorical=tuple(params["categorical"] or ()),
        ordinal={} if params["ordinal"] is None else params["ordinal"],
        as_is=tuple(params["as_is"] or ()),
        id=tuple(params["id"] or ()),
        use_rep=params["use_rep"],
        n_components=None if components is None else _count("n_components", components),
        unseen=_unseen(params),
        sensitive_kind=sensitive_kinds(params["sensitive_kind"]),
        bands=_bands(params["bands"]),
        infers=params.get("infers", True),
    )


def core_options(params: Params, *, stored: bool) -> CoreOptions:
    """Check the parameters that govern the archetypes. `stored` ones only name a function."""
    fair, params = "fairness" in params, {**_PLAIN, **params}
    K = _count("n_archetypes", params["n_archetypes"], MAX_ARCHETYPES)
    solver = _choice("solver", params["solver"], tuple(SOLVERS))
    kernel = _kernel(params, stored=stored) if "kernel" in params else None
    fairness, lam, trim = params["fairness"], params["lam"], params["trim"]
    init, max_iter = params["init"], params["max_iter"]
    return CoreOptions(
        K=K,
        fair=fair,
        fairness=None if fairness is None else _amount("fairness", fairness),
        lam=None if lam is None else _amount("lam", lam),
        blind=_flag("blind", params["blind"]),
        kernel=kernel,
        trim=_trimmed_share(trim),
        wild_rows=isinstance(trim, str) and not (kernel and kernel.function == PRECOMPUTED),
        accommodate=_accommodated_share(params["accommodate"]),
        archetypoids=_flag("archetypoids", params["archetypoids"]),
        enclose=_flag("enclose", params["enclose"]),
        archetypes=_known(params["archetypes"], K),
        solver=solver,
        init=_choice("init", init, INITS) if isinstance(init, str) else _archetypes(init, K),
        init_labels=column_labels(init),
        n_init=None if _is_auto(params["n_init"]) else _count("n_init", params["n_init"], 1000),
        max_iter=SOLVERS[solver].MAX_ITER if max_iter is None else _count("max_iter", max_iter),
        tol=_amount("tol", params["tol"], finite=True),
    )


def mixer_options(params: Params, core: CoreOptions) -> MixerOptions:
    """Check the parameters that govern the final mixtures of a model with this `core`."""
    if not core.fair:
        return MixerOptions(equalize="means", asks_for_means=False, max_leak=None)
    equalize = _choice("equalize", params["equalize"], ("auto", "means"))
    if (max_leak := params["max_leak"]) is not None and not 0 < _amount("max_leak", max_leak) < 0.5:
        raise InputError(
            f"`max_leak` must lie between 0 and 0.5, not {max_leak!r}. It is the accuracy above "
            "chance that a classifier may reach: 0.03 allows 53%."
        )
    free = core.strength == np.inf and core.lam is None and not (max_leak or core.blind)
    return MixerOptions(
        equalize=equalize if free else "means",
        asks_for_means=equalize == "means",
        max_leak=max_leak and float(max_leak),
    )


def run_options(params: Params) -> RunOptions:
    """Check the parameters that say how a fit is carried out."""
    place = params["checkpoint"]
    if place is not None and not (isinstance(place, str | os.PathLike) and os.fspath(place)):
        raise InputError(f"`checkpoint` must be a folder's path or URL, or None, not {place!r}.")
    return RunOptions(
        verbose=bool(params["verbose"]),
        work_dir=params["work_dir"],
        checkpoint=place,
        keep_errors=_flag("keep_errors", params["keep_errors"]),
        random_state=random_state(params["random_state"]),
    )


def read_options(params: Params) -> ReadOptions:
    """Check the parameters by which a fitted model reads rows, which may change after the fit."""
    return ReadOptions(
        missing=_choice("missing", params["missing"] or "error", _MISSING),
        work_dir=params["work_dir"],
        verbose=bool(params["verbose"]),
        kernel=params.get("kernel"),
        unseen=_unseen(params),
        keep_errors=_flag("keep_errors", params["keep_errors"]),
    )


def sensitive_kinds(kind: Any) -> str | dict[str, str]:
    """Check `sensitive_kind`, which is one kind for all attributes, or a kind by name."""
    for value in kind.values() if isinstance(kind, Mapping) else [kind]:
        _choice("sensitive_kind", value, KINDS)
    return dict(kind) if isinstance(kind, Mapping) else kind


def random_state(value: Any) -> Any:
    """Check that `value` is one of the things that scikit-learn takes as a seed."""
    is_seed = isinstance(value, numbers.Integral) and 0 <= int(value) < 2**63
    is_generator = isinstance(value, np.random.Generator | np.random.RandomState)
    if not (is_seed or is_generator or value is None or value is np.random):
        raise InputError(
            f"`random_state` must be None, an integer from 0 up or a generator, not {value!r}."
        )
    return value


def _unseen(params: Params) -> str:
    return _choice("unseen", params["unseen"], ("error", "missing"))


def _kernel(params: Params, *, stored: bool) -> KernelOptions:
    function, settings, count = params["kernel"], params["kernel_params"], params["n_landmarks"]
    if not isinstance(settings, Mapping | None):
        raise InputError(f"`kernel_params` must be a dict or None, not {settings!r}.")
    if not (callable(function) or (stored and function == CALLABLE)):
        others = " (the positive semi-definite ones) or a callable"
        _choice("kernel", function, (*KERNELS, PRECOMPUTED), others)
        check_parameters(function, settings or {})
    count = None if count is None else _count("n_landmarks", count, MAX_LANDMARKS)
    return KernelOptions(function, dict(settings or {}), count)


def _trimmed_share(trim: Any) -> float:
    """The share of rows to set aside, which is 0 if only wild rows are."""
    if isinstance(trim, str):
        if trim != "auto":
            raise InputError(f"`trim` must be 'auto' or a share, such as 0.02, not {trim!r}.")
        return 0.0
    if _amount("trim", trim) >= _MAX_TRIM:
        raise InputError(f"`trim` must be a share below {_MAX_TRIM}, such as 0.02, not {trim!r}.")
    return float(trim)


def _accommodated_share(share: Any) -> float | None:
    if share is not None and not 0.5 <= _amount("accommodate", share) <= 1:
        raise InputError(
            f"`accommodate` must be a share from 0.5 to 1, such as 0.95, not {share!r}."
        )
    return share and float(share)


def _bands(bands: Any) -> dict[str, tuple[float, ...]]:
    """The edges of each attribute's bands, which must be finite and rise."""
    try:
        edges = {name: np.array(each, np.float64, ndmin=1) for name, each in (bands or {}).items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"`bands` must be a dict such as {{'age': [25, 60]}}, not {bands!r}."
        ) from None
    for name, each in edges.items():
        sized = each.ndim == 1 and 0 < len(each) < MAX_GROUPS
        if not (sized and np.isfinite(each).all() and (np.diff(each) > 0).all()):
            raise InputError(
                f"The `bands` of {name!r} need from 1 to {MAX_GROUPS - 1:,} edges, each a "
                "number above the one before."
            )
    return {str(name): tuple(each.tolist()) for name, each in edges.items()}


def _archetypes(init: Any, K: int) -> np.ndarray:
    """Starting archetypes that the user gave, as an array of shape (K, d)."""
    try:
        archetypes = np.array(init, np.float64, order="C", ndmin=2)
    except (TypeError, ValueError):
        archetypes = np.zeros(0)
    if archetypes.ndim != 2 or len(archetypes) != K or np.isinf(archetypes).any():
        raise InputError(f"`init` must be one of {', '.join(INITS)}, or {K} archetypes as rows.")
    return archetypes


def _known(archetypes: Any, K: int) -> KnownArchetypes | None:
    known = None if archetypes is None else KnownArchetypes.of(archetypes)
    if known and len(known.values) != K:
        raise InputError(f"`archetypes` has {len(known.values)} rows, and `n_archetypes` is {K}.")
    return known


def _is_auto(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == "auto")


def _count(name: str, value: Any, limit: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"`{name}` must be a whole number of at least 1, not {value!r}.")
    if int(value) > limit:
        raise InputError(f"`{name}` is {value:,}; the limit is {limit:,}.")
    return int(value)


def _amount(name: str, value: Any, *, finite: bool = False) -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not value >= 0 or (finite and value == np.inf):
        raise InputError(
            f"`{name}` must be a{' finite' * finite} number of at least 0, not {value!r}."
        )
    return float(value)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"`{name}` must be True or False, not {value!r}.")
    return bool(value)


def _choice(name: str, value: Any, choices: tuple[str, ...], others: str = "") -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{name}` must be one of {', '.join(choices)}{others}, not {value!r}.")
    return value
