"""The report is one HTML page that explains a model or a sweep to someone new to the method."""

from pathlib import Path
from typing import Any

from fairaa_dask import __version__
from fairaa_dask.errors import StoreError
from fairaa_dask.evaluation.table import Sweep, with_both_dimensions
from fairaa_dask.plot.view import View
from fairaa_dask.report import findings, pictures, reproduction
from fairaa_dask.report.displays import render
from fairaa_dask.storage.files import attempting, replacing
from fairaa_dask.storage.locations import Location, filesystem, is_url

_MARK = b'<meta name="generator" content="fairaa-dask'
"""Every report has this near its start, which tells it from a user's own file."""

_TABLE_FEATURES = 100
"""The table of archetypes lists this many features at most, to keep the page small."""


def write_report(result: Any, path: Location, *, overwrite: bool = False) -> None:
    """Write a model or a sweep as one self-contained HTML page. X is not read.

    Parameters
    ----------
    result : estimator or Sweep
        A fitted or loaded model, or a sweep.
    path : str or path-like
        The file or URL to write. An earlier report there is replaced.
    overwrite : bool, default False
        Whether to replace a file that is not a report.

    Raises
    ------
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
    ...     write_report(model, f"{folder}/report.html")
    """
    check_report(path, overwrite=overwrite)
    files, where = filesystem(path)
    with attempting(f"write {path}"):
        content = page(result).encode(errors="replace")
        if is_url(path) or (Path(where).exists() and not Path(where).is_file()):  # such as a pipe
            files.pipe_file(where, content)
        else:
            Path(where).parent.mkdir(parents=True, exist_ok=True)
            with replacing(Path(where)) as draft:
                draft.write_bytes(content)


def check_report(path: Location, *, overwrite: bool) -> None:
    """Raise if `path` is a folder or, without `overwrite`, a file that is not a report."""
    files, where = filesystem(path)
    with attempting(f"write {path}"):
        if files.isdir(where):
            raise StoreError(f"{path} is a folder. Name a file, such as report.html.")
        if not overwrite and files.exists(where) and _MARK not in files.cat_file(where, 0, 512):
            raise StoreError(
                f"{path} exists and is not a report. Choose another name, or replace it with "
                "--overwrite (overwrite=True)."
            )


def page(result: Any) -> str:
    """Return the HTML of the report on a model or a sweep."""
    if isinstance(result, Sweep):
        return _sweep_page(result)
    view = View.of(result, shareable=True)
    return render("result.html", recipe=reproduction.of_model(view.result), **_model_values(view))


def _sweep_page(sweep: Sweep) -> str:
    """Render the whole sweep, and then one model: the elbow's, at the largest strength."""
    figures = with_both_dimensions(sweep)
    ks = figures["k"].values.tolist()
    k = sweep.elbow if sweep.elbow in ks else max(ks)
    view = View.of(sweep.model(k, float(figures[sweep.strength].max())), shareable=True)
    return render(
        "sweep.html",
        sweep=sweep,
        strength_kind=sweep.strength,
        cells=findings.cells(figures),
        elbow=pictures.elbow(figures),
        tradeoffs=pictures.tradeoffs(figures),
        recipe=reproduction.of_sweep(figures, view.result),
        **_model_values(view),
    )


def _model_values(view: View) -> dict[str, Any]:
    """Gather the variables of the templates that show one model in full."""
    return findings.of_model(view) | {
        "version": __version__,
        "other_rows": reproduction.audited_other_rows(view.result),
        "sketches": findings.sketches(view),
        "features": findings.feature_rows(view, _TABLE_FEATURES),
        "pictures": pictures.of_model(view),
    }
