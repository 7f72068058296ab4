"""The four estimators. They differ in their parameters, and share one solver."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils import Tags

from fairaa_dask.estimators.base import Archetypes, set_result
from fairaa_dask.fit.result import FitResult
from fairaa_dask.numerics.kernels import PRECOMPUTED
from fairaa_dask.storage.locations import Location


def _keep_parameters(arguments: dict[str, Any]) -> None:
    """scikit-learn wants each argument kept as it came, under its own name."""
    vars(arguments["self"]).update({k: v for k, v in arguments.items() if k != "self"})


class AA(Archetypes):
    """Archetypal analysis: each row as a mixture of K extreme points of the data's convex hull.

    It minimises ‖X − SCX‖², where each row of S and of C is non-negative and sums to 1.

    Parameters
    ----------
    n_archetypes : int
        K.
    standardize : bool
        Fit on columns of unit variance. Archetypes still come back in the data's own units.
    missing : {"error", "drop", "mean"}
        Refuse NaN, leave out the rows that hold it, or put the column's mean in its place.
    sensitive_kind : {"auto", "groups", "continuous"}, or a dict of them by attribute
        By default floats with over two values are continuous, and everything else is groups.
    init : {"auto", "furthest_sum", "random"} or array of shape (K, d)
        How starts are chosen. "auto" mixes furthest-sum and distance-weighted random starts.
    n_init : int or "auto"
        The number of starts. They run on the sample, and cost no read of X.
    max_iter : int, optional
        The most iterations over all rows: by default 100, and 1000 for "pgd".
    tol : float
        The fit has converged when the objective can gain less than this share of itself.
    solver : {"auto", "pgd"}
        The few-pass solver, or the paper's projected gradient descent.
    random_state : int, optional
        A seed fixes the result.
    verbose : bool
        Show progress.
    checkpoint : path or URL, optional
        Where to save the solver's state after each pass. The same fit, run again, resumes.
    work_dir : path, optional
        Where temporary copies go. On a cluster, all workers must see it.

    Attributes
    ----------
    archetypes_ : array of shape (K, d)
        A = CX, in the data's own units.
    archetype_maps_ : DataArray or Dataset
        The same with labels: maps, if the data were a grid.
    coefficients_ : array of shape (n, K)
        S. It is lazy for Dask or Zarr input.
    arch_coefficients_ : sparse array of shape (K, n)
        C.
    rss_, explained_variance_ratio_ : float
        ‖X − SCX‖² in the space that was fitted, and 1 − RSS/TSS.
    objective_, loss_ : float, array
        RSS + λ‖ZS‖² (RSS alone at the exact constraint), at the end and by iteration.
    group_gap_ : float or None
        The largest difference between a group's mean of S and the overall mean.
    frank_wolfe_gap_ : float
        A bound on what moving the archetypes among the rows in hand could still gain.
    n_iter_, n_passes_, converged_ : int, int, bool
        `n_passes_` counts every read of X by `fit`, but not the one that gives S.
    """

    def __init__(
        self,
        n_archetypes: int = 3,
        *,
        standardize: bool = False,
        missing: str = "error",
        sensitive_kind: str | Mapping[str, str] = "auto",
        init: str | ArrayLike = "auto",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-5,
        solver: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
        checkpoint: Location | None = None,
        work_dir: Location | None = None,
    ) -> None:
        _keep_parameters(locals())


class FairAA(Archetypes):
    """Archetypal analysis whose mixtures do not correlate with a sensitive attribute.

    It minimises ‖X − SCX‖² + λ‖ZS‖² (Alcacer and Epifanio, arXiv:2507.12021), by default at the
    constraint ZS = 0 itself. That stops linear readers only; `audit` tries others.

    The other parameters and the attributes are those of `AA`.

    Parameters
    ----------
    fairness : float, optional
        A finite strength f that means the same on any data: the objective is proportional to
        RSS/TSS + f · Σ_g π_g ‖mean_g(S) − mean(S)‖².
    lam : float, optional
        The paper's λ, whose effect depends on the number of rows and on their units.
    blind : bool
        Hide a prediction of the attribute from the features, rather than the attribute. S then
        depends on the features alone, and `transform` needs no attribute.
    """

    def __init__(
        self,
        n_archetypes: int = 3,
        *,
        fairness: float | None = None,
        lam: float | None = None,
        blind: bool = False,
        standardize: bool = False,
        missing: str = "error",
        sensitive_kind: str | Mapping[str, str] = "auto",
        init: str | ArrayLike = "auto",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-5,
        solver: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
        checkpoint: Location | None = None,
        work_dir: Location | None = None,
    ) -> None:
        _keep_parameters(locals())


class _Kernelised(Archetypes):
    kernel: str | Callable[..., Any]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == PRECOMPUTED
        return tags


class KernelAA(_Kernelised):
    """Archetypal analysis in a kernel's feature space, through landmark rows.

    The other parameters and attributes are those of `AA`. `archetypes_` is CX, for display.

    Parameters
    ----------
    kernel : str or callable
        "rbf", "laplacian", "chi2", "poly", "linear" or "cosine"; "precomputed" for a kernel matrix
        in memory; or a function of two matrices of rows, or of two rows.
    kernel_params : dict, optional
        For example ``{"gamma": 0.5}``. A `gamma` that is not given comes from the data.
    n_landmarks : int, optional
        By default every row up to 1,024 rows, which is exact, and 512 beyond that.

    Attributes
    ----------
    kernel_params_ : dict
        The parameters that were used.
    captured_variance_ : float
        The share of the kernel's variance that the landmarks span. `rss_` counts the rest.
    """

    def __init__(
        self,
        n_archetypes: int = 3,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        kernel_params: Mapping[str, Any] | None = None,
        n_landmarks: int | None = None,
        standardize: bool = False,
        missing: str = "error",
        sensitive_kind: str | Mapping[str, str] = "auto",
        init: str | ArrayLike = "auto",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-5,
        solver: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
        checkpoint: Location | None = None,
        work_dir: Location | None = None,
    ) -> None:
        _keep_parameters(locals())


class FairKernelAA(_Kernelised):
    """`FairAA` in a kernel's feature space. It takes the parameters of `FairAA` and `KernelAA`."""

    def __init__(
        self,
        n_archetypes: int = 3,
        *,
        fairness: float | None = None,
        lam: float | None = None,
        blind: bool = False,
        kernel: str | Callable[..., Any] = "rbf",
        kernel_params: Mapping[str, Any] | None = None,
        n_landmarks: int | None = None,
        standardize: bool = False,
        missing: str = "error",
        sensitive_kind: str | Mapping[str, str] = "auto",
        init: str | ArrayLike = "auto",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-5,
        solver: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
        checkpoint: Location | None = None,
        work_dir: Location | None = None,
    ) -> None:
        _keep_parameters(locals())


def estimator_class(*, fair: bool, kernel: bool) -> type[Archetypes]:
    return ((AA, KernelAA), (FairAA, FairKernelAA))[fair][kernel]


def estimator_for(result: FitResult) -> Archetypes:
    """The fitted estimator for a result that was loaded."""
    classes = {each.__name__: each for each in (AA, FairAA, KernelAA, FairKernelAA)}
    kind, params = classes[result.spec.estimator], result.spec.params
    # The first release also stored the parameters that a subclass had added.
    estimator: Archetypes = kind(**{k: params[k] for k in kind._get_param_names() if k in params})
    set_result(estimator, result)
    return estimator
