"""An estimator's parameters, checked once and named for what they govern."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.attributes.kinds import KINDS, kinds_of
from fairaa_dask.inputs.data import Data
from fairaa_dask.limits import MAX_ARCHETYPES, MAX_GROUPS, MAX_LANDMARKS
from fairaa_dask.numerics.kernels import CALLABLE, KERNELS, PRECOMPUTED, check_parameters
from fairaa_dask.solvers import SOLVERS
from fairaa_dask.solvers.starts import INITS
from fairaa_dask.storage.locations import Location

MISSING = ("error", "ignore", "drop", "mean")
EQUALIZE = ("auto", "means")
DROPPING = ("ignore", "drop")
"""The values of `missing` that leave out a row which cannot be used."""
_MAX_TRIM = 0.25
"""The search for outliers first sets aside twice the share, which must leave most of the rows."""

NO_ROW_ERRORS = "A precomputed kernel lacks k(x, x) for new rows, so it gives no row's error."

_NOT_STORED = ("verbose", "work_dir", "checkpoint")
"""The parameters that say how a fit runs, and not what it finds."""
_LEFT_TO_DEFAULT = "left_to_default"
"""Among the stored parameters, the names of those that hold the default for their kind of input."""


@dataclass(frozen=True, eq=False)
class Spec:
    """One of the four estimators by name, with its parameters as the user gave them."""

    estimator: str
    params: Mapping[str, Any]

    @property
    def fair(self) -> bool:
        """Whether the estimator acts on the sensitive attributes."""
        return "fairness" in self.params

    def for_data(self, data: Data, *, infers: bool = True) -> Self:
        """The spec with the `scale` and the `missing` that suit these data, where it gives none.

        A table has defaults of its own, unless the fit `infers` nothing or the table's store is
        older than they are. The gaps of a table that was read with `--missing mean` are filled.
        """
        params, recipe = dict(self.params), data.provenance.recipe
        whole = needs_whole_rows(params)
        usual = {"missing": "ignore" if recipe and not whole else "error"}
        if recipe and not params["standardize"]:
            # The chi-squared kernel compares counts, and takes no negative value.
            usual["scale"] = "none" if params.get("kernel") == "chi2" else "auto"
        chosen = dict(usual)
        if recipe and not (infers and recipe.infers) and "scale" in usual:
            chosen["scale"] = "none"
        if recipe and not (infers and recipe.missing == "ignore"):
            chosen["missing"] = recipe.missing if infers else "error"
        unset = [name for name in chosen if params.get(name) is None]
        params |= {name: chosen[name] for name in unset}
        if data.provenance.has_gaps and params["missing"] != "ignore":
            params["missing"] = "mean"
        params[_LEFT_TO_DEFAULT] = [name for name in unset if params[name] == usual[name]]
        return replace(self, params=params)

    @property
    def given(self) -> dict[str, Any]:
        """The parameters that ask for this fit: those that `for_data` chose as usual are None."""
        return {**self.params, **dict.fromkeys(self.params.get(_LEFT_TO_DEFAULT, ()))}

    def with_equal_means(self) -> Self:
        """The spec of a fit from before `equalize`, which stopped at ZS = 0."""
        return replace(self, params={**self.params, "equalize": "means"}) if self.fair else self

    def as_stored(self, seed: int) -> Self:
        """The spec that repeats a fit with this seed, in values that a store can hold."""
        params = {name: value for name, value in self.params.items() if name not in _NOT_STORED}
        if not isinstance(params["init"], str):
            params["init"] = np.array(params["init"], np.float64)
        if callable(params.get("kernel")):
            params["kernel"] = CALLABLE
        return replace(self, params=params | {"random_state": seed})


@dataclass(frozen=True)
class ReadOptions:
    """The parameters that still matter after the fit, when rows are read."""

    missing: str
    work_dir: Location | None
    verbose: bool
    kernel: Any
    """The user's kernel, which a loaded model needs again if it is a function."""
    unseen: str = "error"
    keep_errors: bool = False

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        """From an estimator's parameters, or from the stored ones."""
        verbose, unseen = bool(params.get("verbose")), _unseen(params)
        kernel = params.get("kernel")
        errors = _flag("keep_errors", params.get("keep_errors", False))
        return cls(
            params["missing"] or "error", params.get("work_dir"), verbose, kernel, unseen, errors
        )


@dataclass(frozen=True)
class KernelOptions:
    """A kernel by name or as a function, with its parameters and its number of landmarks."""

    function: Any
    params: dict[str, Any]
    n_landmarks: int | None


@dataclass(frozen=True)
class DataOptions:
    """What decides how the data are read and seen. Models that agree on it can share reads."""

    standardize: bool
    scale: str | None
    """With "auto", `standardize` holds too, but a category's one-hot columns share one factor."""
    missing: str
    trim: float
    wild_rows: bool
    """Whether a row that alone holds most of a column's variance is set aside: trim="auto"."""
    sensitive_kind: str | dict[str, str]
    bands: dict[str, tuple[float, ...]]
    """The edges that the user gave to continuous attributes, by their names."""
    blind: bool
    kernel: KernelOptions | None
    seed: int
    keeps_copies: bool = False
    """Whether a feature that is an attribute is fitted, as it is from a checkpoint of 0.1."""

    @property
    def precomputed(self) -> bool:
        """Whether X is a kernel matrix, whose columns are no features."""
        return self.kernel is not None and self.kernel.function == PRECOMPUTED

    def kinds(self, names: list[str]) -> list[str]:
        """The kind that the user gave to each of these attributes, or "auto"."""
        return kinds_of(self.sensitive_kind, names)


@dataclass(frozen=True, eq=False)
class ModelOptions:
    """What decides one model on data that are read as `DataOptions` say."""

    K: int
    strength: float
    """0 for a plain model, and ∞ for the constraint ZS = 0."""
    paper_scale: bool
    """Whether `strength` is the paper's λ, rather than `fairness`."""
    equalize: str
    """It is "auto" only if no other setting decides the mixtures, and otherwise "means"."""
    max_leak: float | None
    archetypoids: bool
    solver: str
    init: str | np.ndarray
    n_init: int | None
    max_iter: int
    tol: float


def data_options(params: Mapping[str, Any]) -> DataOptions:
    """Check the parameters that govern the reading of the data, and draw a seed if none is set."""
    kind = params["sensitive_kind"]
    for value in kind.values() if isinstance(kind, Mapping) else [kind]:
        _choice("sensitive_kind", value, KINDS)
    if ReadOptions.of(params).keep_errors and params.get("kernel") == PRECOMPUTED:
        raise InputError(NO_ROW_ERRORS)
    return DataOptions(
        *_scaling(params),
        _choice("missing", "error" if params["missing"] is None else params["missing"], MISSING),
        *_trimming(params),
        dict(kind) if isinstance(kind, Mapping) else kind,
        _bands(params.get("bands")),
        _flag("blind", params.get("blind", False)),
        _kernel(params) if "kernel" in params else None,
        _seed(params["random_state"]),
    )


def model_options(params: Mapping[str, Any]) -> ModelOptions:
    """Check the parameters that govern one model."""
    K = _count("n_archetypes", params["n_archetypes"], MAX_ARCHETYPES)
    strength, paper_scale = _strength(params) if "fairness" in params else (0.0, False)
    solver = _choice("solver", params["solver"], tuple(SOLVERS))
    init, max_iter = params["init"], params["max_iter"]
    max_leak = _max_leak(params)
    if params["missing"] == "ignore" and needs_whole_rows(params):
        raise InputError(
            "missing='ignore' (--missing ignore) cannot be used with "
            f"{'a kernel' if 'kernel' in params else 'the solver pgd'}, which needs every value of "
            "a row. Use missing='mean' or 'drop' there."
        )
    archetypoids = _flag("archetypoids", params.get("archetypoids", False))
    if archetypoids and solver == "pgd":
        raise InputError("archetypoids (--archetypoids) needs the default solver, not 'pgd'.")
    if solver == "pgd" and strength == np.inf:
        raise InputError(
            "solver='pgd' needs a finite strength: set fairness (--fairness) or lam (--lam). "
            "Only the default solver meets the constraint ZS = 0 exactly."
        )
    equalize = _choice("equalize", params.get("equalize", "means"), EQUALIZE)
    free = strength == np.inf and params["lam"] is None and not (max_leak or params["blind"])
    return ModelOptions(
        K=K,
        strength=strength,
        paper_scale=paper_scale,
        equalize=equalize if free else "means",
        max_leak=max_leak,
        archetypoids=archetypoids,
        solver=solver,
        init=_choice("init", init, INITS) if isinstance(init, str) else _archetypes(init, K),
        n_init=None if _is_auto(params["n_init"]) else _count("n_init", params["n_init"], 1000),
        max_iter=SOLVERS[solver].MAX_ITER if max_iter is None else _count("max_iter", max_iter),
        tol=_amount("tol", params["tol"], finite=True),
    )


def needs_whole_rows(params: Mapping[str, Any]) -> bool:
    """Tell whether a model cannot leave gaps out of its error."""
    return params.get("solver") == "pgd" or params.get("kernel") is not None


def _scaling(params: Mapping[str, Any]) -> tuple[bool, str | None]:
    """Whether the columns are scaled, and the value of `scale`."""
    standardize = _flag("standardize", params["standardize"])
    scale = "none" if params.get("scale") is None else params["scale"]
    if _choice("scale", scale, ("auto", "none"), " or None") == "none":
        return standardize, None
    if standardize:
        raise InputError("scale (--scale) and standardize both scale the columns; set only one.")
    return True, scale


def _unseen(params: Mapping[str, Any]) -> str:
    unseen = _choice("unseen", params.get("unseen", "error"), ("error", "missing"))
    if unseen == "missing" and "kernel" in params and params["missing"] != "mean":
        raise InputError(
            "A kernel needs every value of a row, so with it unseen='missing' (--unseen missing) "
            "needs missing='mean' (--missing mean)."
        )
    return unseen


def _is_auto(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == "auto")


def _strength(params: Mapping[str, Any]) -> tuple[float, bool]:
    """The strength of the fairness term, and whether it is in the units of the paper's λ."""
    fairness, lam = params["fairness"], params["lam"]
    if fairness is not None and lam is not None:
        raise InputError("fairness and lam are two ways to state one strength; set only one.")
    if lam is not None:
        strength = _amount("lam", lam)
        return strength, strength < np.inf
    return np.inf if fairness is None else _amount("fairness", fairness), False


def _bands(bands: Any) -> dict[str, tuple[float, ...]]:
    """The edges of each attribute's bands, which must be finite and rise."""
    try:
        edges = {name: np.array(each, np.float64, ndmin=1) for name, each in (bands or {}).items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"bands must be a dict such as {{'age': [25, 60]}}, not {bands!r}."
        ) from None
    for name, each in edges.items():
        sized = each.ndim == 1 and 0 < len(each) < MAX_GROUPS
        if not (sized and np.isfinite(each).all() and (np.diff(each) > 0).all()):
            raise InputError(
                f"The bands (--bands) of {name!r} need from 1 to {MAX_GROUPS - 1:,} edges, each a "
                "number above the one before."
            )
    return {str(name): tuple(each.tolist()) for name, each in edges.items()}


def _max_leak(params: Mapping[str, Any]) -> float | None:
    """The budget for the leak, which only the default solver's fit at ZS = 0 can lead to."""
    if (max_leak := params.get("max_leak")) is None:
        return None
    if params["fairness"] is not None or params["lam"] is not None:
        raise InputError(
            "max_leak (--max-leak) starts from the constraint ZS = 0, so it cannot be combined "
            "with fairness (--fairness) or lam (--lam)."
        )
    if params["solver"] == "pgd":
        raise InputError("max_leak (--max-leak) needs the default solver, not 'pgd'.")
    if not 0 < _amount("max_leak", max_leak) < 0.5:
        raise InputError(
            f"max_leak must lie between 0 and 0.5, not {max_leak!r}. It is the accuracy above "
            "chance that a classifier may reach: 0.03 allows 53%."
        )
    return float(max_leak)


def _kernel(params: Mapping[str, Any]) -> KernelOptions:
    function, settings, count = params["kernel"], params["kernel_params"], params["n_landmarks"]
    if not callable(function):
        _choice(
            "kernel",
            function,
            (*KERNELS, PRECOMPUTED),
            " (the positive semi-definite ones) or a callable",
        )
    if not isinstance(settings, Mapping | None):
        raise InputError(f"kernel_params must be a dict or None, not {settings!r}.")
    if not callable(function):
        check_parameters(function, settings or {})
    if function == PRECOMPUTED and (
        params["standardize"] or params["missing"] not in (None, "error")
    ):
        raise InputError(
            "A precomputed kernel matrix cannot be standardised or have missing values."
        )
    if function == PRECOMPUTED and _trimming(params)[0]:
        raise InputError("trim needs the rows' features, so it cannot use a precomputed kernel.")
    if function == PRECOMPUTED and (params.get("scale") == "auto" or params.get("log")):
        raise InputError("A precomputed kernel matrix has no features for scale or log to act on.")
    count = None if count is None else _count("n_landmarks", count, MAX_LANDMARKS)
    return KernelOptions(function, dict(settings or {}), count)


def _archetypes(init: Any, K: int) -> np.ndarray:
    """Starting archetypes that the user gave, as an array of shape (K, d)."""
    try:
        archetypes = np.array(init, np.float64, order="C", ndmin=2)
    except (TypeError, ValueError):
        archetypes = np.zeros(0)
    if archetypes.ndim != 2 or len(archetypes) != K or np.isinf(archetypes).any():
        raise InputError(f"init must be one of {', '.join(INITS)}, or {K} archetypes as rows.")
    return archetypes


def _seed(random_state: Any) -> int:
    """The whole number that fixes a fit, from anything that scikit-learn takes as a seed."""
    if isinstance(random_state, numbers.Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError:
        raise InputError(
            f"random_state must be None, an integer from 0 up or a generator, not {random_state!r}."
        ) from None


def _count(name: str, value: Any, limit: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
    if int(value) > limit:
        raise InputError(f"{name} is {value:,}; the limit is {limit:,}.")
    return int(value)


def _amount(name: str, value: Any, *, finite: bool = False) -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not value >= 0 or (finite and value == np.inf):
        raise InputError(
            f"{name} must be a{' finite' * finite} number of at least 0, not {value!r}."
        )
    return float(value)


def _trimming(params: Mapping[str, Any]) -> tuple[float, bool]:
    """The share of rows to set aside, and whether only wild rows are."""
    if isinstance(trim := params.get("trim", 0.0), str):
        if trim != "auto":
            raise InputError(f"trim must be 'auto' or a share, such as 0.02, not {trim!r}.")
        return 0.0, params.get("kernel") != PRECOMPUTED
    return _share("trim", trim, _MAX_TRIM), False


def _share(name: str, value: Any, limit: float) -> float:
    if _amount(name, value) >= limit:
        raise InputError(f"{name} must be a share below {limit}, such as 0.02, not {value!r}.")
    return float(value)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _choice(name: str, value: Any, choices: tuple[str, ...], others: str = "") -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}{others}, not {value!r}.")
    return value
