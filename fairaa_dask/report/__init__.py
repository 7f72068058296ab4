"""The report is one HTML page that explains a model or a sweep to someone new to the method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.errors import InputError
from fairaa_dask.evaluation.drift.findings import Drift
from fairaa_dask.evaluation.ruling import audited_other_rows
from fairaa_dask.evaluation.table import Sweep, with_both_dimensions
from fairaa_dask.fit.descriptions.members import leading_members
from fairaa_dask.fit.disclosures import disclosures, order_test_of
from fairaa_dask.interpretation.associations import checked
from fairaa_dask.plot.view import View
from fairaa_dask.report import findings, pictures, reproduction
from fairaa_dask.report.displays import render
from fairaa_dask.report.drift import drift_page
from fairaa_dask.report.values import is_tabular, segment_rows, size_rows, value_table
from fairaa_dask.report.writing import check_report, write_html
from fairaa_dask.storage.locations import Location

_LEADING_VARIABLES = 12
"""The table of values shows this many variables by default, which fit on a screen."""
_FOLDED_VARIABLES = 100
"""A second table, which is folded away, shows this many at most, to keep the page small."""


@dataclass(frozen=True)
class Choices:
    """What the author of a report chose. The first fields are `write_report`'s arguments."""

    title: str | None = None
    names: Sequence[str] | None = None
    features: Sequence[str] | None = None
    described: xr.Dataset | None = None
    real_dots: bool = False
    spell: Callable[[str], str] = str
    """Rewrites an option that the page names. By default it stays as Python takes it."""
    complete: Callable[[str, Sequence[str]], str] | None = None
    """Adds options to a command line. Without it, the page lists them beside the command."""

    def __post_init__(self) -> None:
        if self.title is not None and not (isinstance(self.title, str) and self.title.strip()):
            raise InputError(f"The title must be some text, not {self.title!r}.")
        if self.features is not None and not self.features:
            raise InputError("`features` is empty: name at least one.")


def write_report(
    result: Any,
    path: Location,
    *,
    title: str | None = None,
    names: Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    described: xr.Dataset | None = None,
    real_dots: bool = False,
    overwrite: bool = False,
) -> None:
    """Write a model or a sweep as one self-contained HTML page. X is not read.

    Parameters
    ----------
    result : estimator, Sweep or Drift
        A fitted or loaded model, or a sweep. Of a sweep, the suggested model is shown in full,
        and the arguments below speak of that model. What `drift` returned gets a page of its own,
        which takes only a `title`.
    path : str or path-like
        The file or URL to write. An earlier report there is replaced.
    title : str, optional
        The page's heading.
    names : sequence of str, optional
        A name for each archetype, on this page only. By default, the model's own.
    features : sequence of str, optional
        The variables in the table of values and in the profiles. By default, the most telling.
    described : xarray.Dataset, optional
        What `describe` returned for this model, to show as a section.
    real_dots : bool, default False
        Whether the page may show single rows. By default a dot stands for at least five.
    overwrite : bool, default False
        Whether to replace a file that is not a report.

    Raises
    ------
    InputError
        If a feature is unknown, the names do not suit the model, or `described` is another's.
    StoreError
        If `path` cannot be written, or holds another file and `overwrite` is not set.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA
    >>> from fairaa_dask.report import write_report
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> model = AA(3, random_state=0).fit(X)
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     write_report(model, f"{folder}/report.html", names=["Ant", "Bee", "Cat"])
    """
    if features is not None:
        features = list(map(str, features)) if np.ndim(features) else [str(features)]
    write_page(
        result, path, Choices(title, names, features, described, real_dots), overwrite=overwrite
    )


def write_page(result: Any, path: Location, choices: Choices, *, overwrite: bool) -> None:
    """Write the report on a model or a sweep. The place is checked first, as drawing is slow."""
    check_report(path, overwrite=overwrite)
    write_html(page(result, choices), path, overwrite=overwrite)


def page(result: Any, choices: Choices | None = None) -> str:
    """Return the HTML of the report on a model, a sweep or drift."""
    choices = choices or Choices()
    if isinstance(result, Drift):
        return drift_page(result, choices.title, choices.spell)
    if isinstance(result, Sweep):
        return _sweep_page(result, choices)
    view = _view(result, choices)
    again = reproduction.of_model(view.result)
    values = _model_values(view, choices)
    return render("result.html", again=again, identity=view.result.identity, **values)


def _sweep_page(sweep: Sweep, choices: Choices) -> str:
    """Render the whole sweep, and then one model: the suggested one, at the largest strength."""
    figures, suggested = with_both_dimensions(sweep), sweep.suggested_k
    ks = figures["k"].values.tolist()
    k = next(k for k in (suggested, sweep.elbow, max(ks)) if k in ks)
    view = _view(sweep.model(k, float(figures[sweep.strength].max())), choices)
    return render(
        "sweep.html",
        **_model_values(view, choices),
        sweep=sweep,
        suggested=suggested,
        models=findings.sweep_rows(sweep),
        curves=pictures.curves(sweep),
        tradeoffs=pictures.tradeoffs(figures),
        again=reproduction.of_sweep(figures, view.result),
    )


def _view(model: Any, choices: Choices) -> View:
    """Return the view of a model under the chosen names, and leave the model as it is."""
    view = View.of(model, shareable=True, real_dots=choices.real_dots)
    return view if choices.names is None else replace(view, result=view.result.named(choices.names))


def _model_values(view: View, choices: Choices) -> dict[str, Any]:
    """Gather the variables of the templates that show one model in full. Drawing comes last."""
    result, described = view.result, choices.described
    table = folded = None
    if choices.features:
        table = value_table(view, choices.features)
    elif is_tabular(view):
        table = value_table(view, _LEADING_VARIABLES)
        folded = value_table(view, _FOLDED_VARIABLES) if table.n_others else None
    if described is not None:
        described = checked(described, result)
    names_rows = choices.real_dots and result.has_real_rows
    shared = findings.of_model(view)
    segments = shared["segments"]
    profile = segments and segments.profile
    return shared | {
        "sizes": size_rows(view, segments) if segments else [],
        "typical": segment_rows(view, profile, table) if profile and table else [],
        "title": choices.title,
        "spell": choices.spell,
        "complete": choices.complete,
        "disclosures": disclosures(result, order_test_of(result)),
        "other_rows": audited_other_rows(result),
        "real_rows": leading_members(result) if names_rows else None,
        "table": table,
        "folded": folded,
        "described": described,
        "pictures": pictures.of_model(view, choices.features, described),
    }
