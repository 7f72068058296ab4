"""The four estimators, which differ only in their parameters.

They are dataclasses, whose `__init__` keeps each argument unchanged, as scikit-learn asks.
Each parameter and attribute is described once, in the first class that has it. `_with_entries_of`
copies the descriptions, so that `help` shows all of them for every class.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import pandas as pd
from sklearn.utils import Tags

from fairaa_dask.estimators.base import Archetypes, result_of, set_result
from fairaa_dask.fit.options import Spec
from fairaa_dask.fit.options.parameters import FairParameters, KernelParameters
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.known_archetypes import KnownArchetypes
from fairaa_dask.numerics.kernels import PRECOMPUTED

_Class = TypeVar("_Class", bound=type)


def _with_entries_of(*others: type) -> Callable[[_Class], _Class]:
    """Make a decorator that adds the others' Parameters and Attributes to a class's docstring.

    After `n_archetypes` come the parameters that AA lacks. Neither section may hold a blank line.
    """

    def decorate(cls: _Class) -> _Class:
        docs = [inspect.cleandoc(each.__doc__ or "") for each in (*others, cls)]
        described = _entries("Parameters", docs)
        shared = list(_entries("Parameters", [inspect.cleandoc(AA.__doc__ or "")]))
        names = sorted(described, key=lambda name: name in shared[1:])
        summary = re.split(r"\n\n\w+\n-+\n", docs[-1])[0]
        parameters = "Parameters\n----------\n" + "".join(described[name] for name in names)
        attributes = "Attributes\n----------\n" + "".join(_entries("Attributes", docs).values())
        examples = "".join(docs[-1].partition("Examples\n")[1:])
        cls.__doc__ = f"{summary}\n\n{parameters}\n{attributes}\n{examples}"
        return cls

    return decorate


def _entries(section: str, docs: list[str]) -> dict[str, str]:
    """Return the text of each entry, by its name, in one section of NumPy-style docstrings."""
    text = "".join(re.findall(rf"^{section}\n-+\n((?:.+\n)+)", "\n\n".join(docs), re.MULTILINE))
    return {name: entry for entry, name in re.findall(r"((\w+) : .+\n(?: .+\n)*)", text)}


@dataclass(eq=False, repr=False)
class _Kernelised(KernelParameters, Archetypes):
    """What the kernel estimators share."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == PRECOMPUTED
        return tags


@dataclass(eq=False, repr=False)
class AA(Archetypes):
    """Archetypal analysis, which writes each row as a mixture of K extreme points of the data.

    It minimises ‖X − SCX‖², where X is (n, d), S is (n, K) and C is (K, n), and each row of S and
    of C is non-negative and sums to 1. X may be larger than memory. The fit uses the active Dask
    `Client` if there is one, and local threads otherwise.

    Parameters
    ----------
    n_archetypes : int, default 3
        The number of archetypes, K, up to 256.
    archetypoids : bool, default False
        Make every archetype one real row of X, which has weight, lacks no value and is no outlier.
        It needs the default solver.
    enclose : bool, default False
        Find end members, which may lie outside the data: the corners of the simplex from which the
        rows are most likely mixed. They are not made of rows. It is not for kernels.
    archetypes : frame or array of shape (K, d), optional
        Known archetypes, which the fit keeps, so that it finds only the mixtures. A frame's columns
        are matched by name, and its text index or first text column names the archetypes.
    accommodate : float, optional
        Fit this share of each group of `sensitive_features`, such as 0.95: the rows nearest to the
        group's mean by Mahalanobis distance. Then count whom the archetypes cover, in one more
        read. With 1, no row is set aside.
    standardize : bool, default False
        Fit on columns of unit variance. Archetypes still come back in the data's own units.
    scale : {"auto", "none"}, optional
        With "auto", each variable counts once: a number gets unit variance, and the one-hot
        features of a `categorical` column get it together, so a rare label stays small. That is the
        default for a frame, unless `standardize` is set. Other input is not scaled by default.
    categorical : str or list of str, optional
        The columns of a frame to fit as one-hot features, named "column=label", or "auto" for all
        text with few labels. Other text is left out, with a warning. Any list of columns may hold
        patterns and ranges, such as "Q2_*" and "Q1:Q10".
    ordinal : dict, optional
        For columns of a frame that hold answers on a scale, their words from the lowest to the
        highest, which count as 1, 2, 3 and so on: ``{"Q*": ["No", "Maybe", "Yes"]}``.
    na : value, list or dict, optional
        Further values that mean "missing", such as -1 or "?", in new rows too. A dict gives them by
        column, as does "age=99".
    as_is : str or list of str, optional
        The columns of a frame in which no ID, no-data code or misspelt label is inferred.
    log : str or list of str, optional
        The features to fit as sign(x) · log(1 + |x|), by position if they have no names.
        Archetypes still come back in the data's own units.
    unseen : {"error", "missing"}, default "error"
        In new rows, refuse a category or a group that the fit did not see, or warn and go on: the
        category is then a gap, and a row of the group gets an empty mixture, of NaN.
    missing : {"error", "ignore", "drop", "mean"}, optional
        Refuse NaN, leave it out of the error, leave out the rows that hold it, or put the column's
        mean in its place. The default is "ignore" for a frame, and "error" for other input, for a
        kernel and for the solver "pgd".
    trim : float or "auto", default "auto" in a fair model and 0.0 in a plain one
        The share of rows, under 0.25, that are set aside as outliers. They get mixtures, but do
        not shape the archetypes or count in the error. "auto" sets aside only a row that alone
        holds most of a column's variance, and 0 keeps every row.
    sensitive_kind : {"auto", "groups", "continuous"} or dict, default "auto"
        How to take the sensitive attributes; a dict gives the kind by attribute. With "auto",
        text and up to 20 whole values are groups, and fractions are continuous. More whole values
        go by the attribute's name and by their counts, and a doubt is an error.
    id : str or list of str, optional
        The column, index level or coordinate that identifies each row, or its person if values
        repeat. It is no feature, is saved beside S, and is looked for in new rows.
    use_rep : str, optional
        For an AnnData object, the key of `obsm` or `layers` to fit in place of its `X`.
    n_components : int, optional
        Take only so many of the first columns of `use_rep`, such as 20 of 50 principal components.
    keep_errors : bool, default False
        Compute each row's squared error along with S, for `squared_errors_`, `save` and the export.
    init : {"auto", "furthest_sum", "random"} or array of shape (K, d), default "auto"
        How starts are chosen, or the archetypes to start from. "auto" begins with successive
        projection and the furthest sum, and goes on with distance-weighted random starts.
    n_init : int or "auto", default "auto"
        The number of starts, up to 1,000. They run on a sample, and cost no read of X. "auto"
        stops early if the first starts agree.
    max_iter : int, optional
        The most iterations over all rows: by default 100, and 1,000 for "pgd".
    tol : float, default 1e-5
        The fit has converged when the objective can gain less than this share of itself.
    solver : {"auto", "pgd"}, default "auto"
        The solver that needs few reads of X, or the paper's projected gradient descent. A fair
        model with "pgd" needs a finite `fairness` or `lam`.
    random_state : int, Generator or RandomState, optional
        The seed of all random choices. An integer gives the same result at every run.
    verbose : bool, default False
        Show progress, on standard error or in the notebook.
    checkpoint : path or URL, optional
        Where to save the solver's state after each pass. The same fit, run again, resumes.
    work_dir : path, optional
        Where temporary copies go. On a cluster, all workers must see it.

    Attributes
    ----------
    archetypes_ : array of shape (K, d)
        The archetypes, A = CX, in the data's own units.
    archetype_maps_ : DataArray or Dataset
        The archetypes with labels: maps, if the data were a grid.
    descriptions_ : list of str
        What sets each archetype apart, in the data's units beside the values of all rows.
    segments_ : DataFrame
        For each archetype, the rows that it leads: `n_rows` and `share_of_rows`, and for a group
        `n_rows[sex=f]` and `share_of[sex=f]`. Their `median[age]` or `share_with[job=cook]` stands
        beside its own `archetype[age]`, for up to 256 features and without any outliers. Weights
        count in all but `n_rows`. While S is lazy and not yet saved, the sizes are estimated from
        the sample, and the column `counted` is False.
    archetype_names_ : tuple of str, or None
        The names from `set_archetype_names`.
    intervals_ : Dataset or None
        The intervals for the archetypes' values that `bootstrap` found.
    significance_ : Significance or None
        The test for corners that `significance` made.
    coefficients_ : array of shape (n, K)
        Each training row's mixture, S. It is a lazy Dask array for Dask or Zarr input. With
        missing="ignore", a row that could not be used is NaN.
    arch_coefficients_ : sparse array of shape (K, n)
        The rows that make each archetype, C. A model with `enclose` or `archetypes` has none.
    archetypoid_rows_ : array of shape (K,), or None
        With `archetypoids`, the position in X of the row that each archetype is.
    accommodation_ : DataFrame or None
        With `accommodate`, for each group and measure, the share of the group that lies within
        the archetypes' range, and each archetype's percentile. "all measures" has the joint share.
    squared_errors_ : array of shape (n,), or None
        With `keep_errors`, each training row's squared error.
    rss_ : float
        The squared error ‖X − SCX‖², in the space that was fitted.
    explained_variance_ratio_ : float
        1 − RSS/TSS, where TSS is the sum of squares about the mean.
    objective_ : float
        RSS + λ‖ZS‖². It is RSS alone for a plain model, and at the constraint ZS = 0.
    loss_ : array of shape (n_iter_,)
        The solver's objective by iteration, before `equalize="auto"` or `max_leak` changes S.
    group_gap_ : float or None
        The largest difference between a group's mean of S and the overall mean, or None if `fit`
        had no sensitive attribute.
    frank_wolfe_gap_ : float
        A bound on what moving the archetypes among the rows in memory could still gain.
    n_iter_ : int
        The number of iterations.
    n_passes_ : int
        The number of reads of X by `fit`. Computing a lazy S takes one more.
    model_id_ : str
        A short identifier of the fitted model, which its exports and pages repeat.
    converged_ : bool
        Whether the fit met `tol`. If not, it also warned.
    audit_ : Audit or None
        What the last `audit` of this model found.
    n_features_in_ : int
        The number of X's columns that were fitted, which is d unless any is `categorical`.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names, if X had any. `archetype_maps_` has those of the one-hot features.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA
    >>> rng = np.random.default_rng(0)
    >>> X = rng.dirichlet([0.3, 0.3, 0.3], 200) @ rng.normal(size=(3, 5))
    >>> model = AA(n_archetypes=3, random_state=0).fit(X)
    >>> model.archetypes_.shape, model.coefficients_.shape
    ((3, 5), (200, 3))
    >>> print(f"{model.explained_variance_ratio_:.2f}")
    1.00
    """

    @classmethod
    def from_archetypes(cls, V: Any, **params: Any) -> Self:
        """Make a model of known archetypes, such as end members, that is ready to `transform`.

        It measures the error in V's own units. To weigh the columns by their spread in your data,
        as a table's fit does, call `fit` or `fit_transform`, which keep the archetypes.

        Parameters
        ----------
        V : frame or array of shape (K, d)
            The archetypes. A frame's columns are matched with those of the data by name, and its
            text index or first text column names the archetypes.
        **params
            Any other parameter of `AA`, such as `missing`.

        Returns
        -------
        model : AA
            A fitted estimator, whose figures and `coefficients_` are those of V's own rows.

        Examples
        --------
        >>> import pandas as pd
        >>> from fairaa_dask import AA
        >>> V = pd.DataFrame({"SiO2": [100.0, 0.0], "CaO": [0.0, 56.0]}, ["quartz", "calcite"])
        >>> rocks = pd.DataFrame({"CaO": [14.0], "SiO2": [75.0]})
        >>> AA.from_archetypes(V).transform(rocks).round(2)
        array([[0.75, 0.25]])
        """
        known = KnownArchetypes.of(V)
        model = cls(len(known.values), archetypes=V, **params)
        unscaled = {"scale": "none", "standardize": False, "categorical": None, "id": None}
        own = {**params, **unscaled, "ordinal": None, "as_is": known.columns and "*"}
        rows = pd.DataFrame(known.values, columns=known.columns) if known.columns else known.values
        set_result(model, result_of(cls(len(rows), archetypes=V, **own).fit(rows)))
        return model


@_with_entries_of(AA)
@dataclass(eq=False, repr=False)
class FairAA(FairParameters, Archetypes):
    """Archetypal analysis whose mixtures do not tell a row's group.

    It writes each row of X, of shape (n, d), as a mixture S of K archetypes CX, by minimising
    ‖X − SCX‖² + λ‖ZS‖² (Alcacer and Epifanio, arXiv:2507.12021). Z holds the centred sensitive
    attributes, which `fit` takes as `sensitive_features`. By default it meets the constraint
    ZS = 0, and then gives all groups the same distribution of mixtures.

    X may be larger than memory. The fit uses the active Dask `Client` if there is one.

    Parameters
    ----------
    equalize : {"auto", "means"}, default "auto"
        With "auto", each group's rows are moved, with noise if they are tied, until classifiers
        cannot read the attribute back from held-out rows. "means" stops at ZS = 0, which defeats
        linear classifiers only. `lam`, a finite `fairness` and `blind` imply "means".
    bands : dict, optional
        The edges of the bands by which a continuous attribute is hidden and tested, such as
        ``{"age": [25, 60]}``. A band includes its lower edge. By default they are quantiles.
    fairness : float, optional
        A finite strength f that means the same on any data: the objective is proportional to
        RSS/TSS + f · Σ_g π_g ‖mean_g(S) − mean(S)‖², where π_g is the share of group g.
    lam : float, optional
        The paper's λ, whose effect depends on the number of rows and on their units. Set at most
        one of `fairness` and `lam`.
    max_leak : float, optional
        Bound what any classifier can learn: from a new row's mixture, the best one is expected to
        tell two groups apart with a balanced accuracy of at most 0.5 + `max_leak`. S then takes a
        limited number of values. It cannot be combined with `fairness` or `lam`.
    blind : bool, default False
        Constrain a prediction of the attribute from the features, rather than the attribute. S
        then depends on the features alone, and `transform` needs no attribute.

    Attributes
    ----------
    leak_ : float or None
        With `equalize="auto"`, the balanced accuracy, less chance, with which the worst attribute
        or crossing was read back from held-out rows. It is NaN if the rows were too few to check.
    hiding_ : Hiding or None
        That figure with its interval, its cost and its limits. Print it to have them in words.
    leak_bound_ : float or None
        With `max_leak`, the best classifier's balanced accuracy for the worst pair of groups,
        counted on the training rows. For new rows, quote 0.5 + `max_leak` instead.
    n_cells_ : int or None
        With `max_leak`, the number of cells, each of which has one mixture.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import FairAA
    >>> rng = np.random.default_rng(0)
    >>> group = rng.integers(2, size=200)
    >>> X = rng.normal(size=(200, 4)) + group[:, None]
    >>> model = FairAA(n_archetypes=3, random_state=0).fit(X, sensitive_features=group)
    >>> S = model.coefficients_
    >>> np.allclose(S[group == 0].mean(axis=0), S[group == 1].mean(axis=0), atol=0.05)
    True
    >>> model.transform(X[:5], sensitive_features=group[:5]).shape
    (5, 3)
    """


@_with_entries_of(AA)
@dataclass(eq=False, repr=False)
class KernelAA(_Kernelised):
    """Archetypal analysis in a kernel's feature space, approximated through landmark rows.

    It writes each row of X, of shape (n, d), as a mixture S of K archetypes, which are mixtures C
    of rows. Errors are measured in the feature space, so they do not compare between kernels.
    `archetypes_` is CX, for display. X may be larger than memory.

    Parameters
    ----------
    kernel : str or callable, default "rbf"
        "rbf", "laplacian", "chi2", "poly", "linear" or "cosine"; "precomputed" for a kernel matrix
        in memory; or a symmetric, positive semi-definite function of two matrices of rows, or of
        two rows. A store holds no code, so after `load` give a function again with `set_params`.
    kernel_params : dict, optional
        The parameters of scikit-learn's kernel of that name: `gamma`, and for "poly" (or
        "polynomial") also `degree` and `coef0`. A `gamma` that is not given comes from the rows'
        distances, and wild values can make it too small.
    n_landmarks : int, optional
        The number of landmarks, up to 10,000. By default it is every row up to 1,024 rows, which
        is exact, and 512 beyond that.

    Attributes
    ----------
    kernel_params_ : dict
        The kernel's parameters, as they were used.
    captured_variance_ : float
        The share of the kernel's variance that the landmarks span. `rss_` counts the rest.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from fairaa_dask import KernelAA
    >>> X, moon = make_moons(100, noise=0.1, random_state=0)
    >>> model = KernelAA(4, kernel_params={"gamma": 1.0}, n_init=1, random_state=0).fit(X)
    >>> model.transform(X[:5]).shape
    (5, 4)
    """


@_with_entries_of(FairAA, KernelAA)
@dataclass(eq=False, repr=False)
class FairKernelAA(FairParameters, _Kernelised):
    """Archetypal analysis in a kernel's feature space, whose mixtures do not tell a row's group.

    It writes each row of X, of shape (n, d), as a mixture S of K archetypes, which are mixtures C
    of rows. It minimises the squared error in the feature space plus λ‖ZS‖², where Z holds the
    centred `sensitive_features` of `fit`. By default it meets the constraint ZS = 0, and then
    gives all groups the same distribution of mixtures.
    `archetypes_` is CX, for display. X may be larger than memory.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from fairaa_dask import FairKernelAA
    >>> X, moon = make_moons(100, noise=0.1, random_state=0)
    >>> model = FairKernelAA(4, n_init=1, random_state=0).fit(X, sensitive_features=moon)
    >>> model.transform(X[:5], sensitive_features=moon[:5]).shape
    (5, 4)
    """


def estimator_class(*, fair: bool, kernel: bool) -> type[Archetypes]:
    """Return the one of the four estimators that is fair or plain, with a kernel or without."""
    return ((AA, KernelAA), (FairAA, FairKernelAA))[fair][kernel]


def estimator_with(spec: Spec) -> Archetypes:
    """Return the estimator, not yet fitted, that asks for this fit."""
    classes = {each.__name__: each for each in (AA, FairAA, KernelAA, FairKernelAA)}
    kind, params = classes[spec.estimator], spec.given
    estimator: Archetypes = kind(**{k: params[k] for k in kind._get_param_names() if k in params})
    return estimator


def estimator_for(result: FitResult) -> Archetypes:
    """Return the fitted estimator for a result that was loaded."""
    set_result(estimator := estimator_with(result.spec), result)
    return estimator
