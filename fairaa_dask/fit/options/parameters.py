"""The estimators' parameters with their defaults. `estimators/models.py` describes each one.

They stand apart from the estimators so that a command can fit without importing scikit-learn.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

from numpy.typing import ArrayLike

from fairaa_dask.fit.options import Spec
from fairaa_dask.inputs.encoder.options import na_markers
from fairaa_dask.inputs.values import as_list
from fairaa_dask.storage.locations import Location


@dataclass(eq=False, repr=False)
class Parameters:
    """The parameters of all four estimators."""

    n_archetypes: int = 3
    _: KW_ONLY
    archetypoids: bool = False
    accommodate: float | None = None
    enclose: bool = False
    archetypes: Any = None
    standardize: bool = False
    scale: str | None = None
    categorical: str | Sequence[str] | None = None
    ordinal: Mapping[str, Sequence[Any]] | None = None
    na: Any = None
    as_is: str | Sequence[str] | None = None
    log: str | Sequence[str | int] | None = None
    unseen: str = "error"
    missing: str | None = None
    trim: float | str = 0.0
    sensitive_kind: str | Mapping[str, str] = "auto"
    id: str | Sequence[str] | None = None
    use_rep: str | None = None
    n_components: int | None = None
    keep_errors: bool = False
    init: str | ArrayLike = "auto"
    n_init: int | str = "auto"
    max_iter: int | None = None
    tol: float = 1e-5
    solver: str = "auto"
    random_state: Any = None
    verbose: bool = False
    checkpoint: Location | None = None
    work_dir: Location | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class FairParameters:
    """The parameters that the fair estimators add."""

    equalize: str = "auto"
    bands: Mapping[str, Sequence[float]] | None = None
    fairness: float | None = None
    lam: float | None = None
    max_leak: float | None = None
    blind: bool = False
    trim: float | str = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class KernelParameters:
    """The parameters that the kernel estimators add."""

    kernel: str | Callable[..., Any] = "rbf"
    kernel_params: Mapping[str, Any] | None = None
    n_landmarks: int | None = None


def defaults(*, fair: bool, kernel: bool) -> dict[str, Any]:
    """The parameters of the estimator that is fair or plain, with a kernel or without."""
    found = asdict(Parameters())
    found |= asdict(FairParameters()) if fair else {}
    found |= asdict(KernelParameters()) if kernel else {}
    return dict(sorted(found.items()))


def spec_for(estimator: str, given: Mapping[str, Any]) -> Spec:
    """Check all the parameters of the estimator of this name, as a user gave them."""
    params = dict(given)
    if isinstance(params["na"], Mapping):
        params["na"] = na_markers(params["na"])
    lists = {
        name: as_list(params[name])
        for name in ("categorical", "log", "na", "id", "as_is")
        if params[name] is not None
    }
    return Spec.of(estimator, params | lists)
