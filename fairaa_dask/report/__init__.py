"""Putting the page together, and writing it."""

from pathlib import Path
from typing import Any

from fairaa_dask import __version__
from fairaa_dask.errors import StoreError
from fairaa_dask.evaluation.table import Sweep, with_both_dimensions
from fairaa_dask.plot.view import View
from fairaa_dask.report import findings, pictures
from fairaa_dask.report import reproduction as recipes
from fairaa_dask.report.displays import render
from fairaa_dask.storage.files import replacing
from fairaa_dask.storage.locations import Location, filesystem, is_url

_MARK, _TABLE_FEATURES = b'<meta name="generator" content="fairaa-dask', 100


def write_report(result: Any, path: Location, *, overwrite: bool = False) -> None:
    """Write a fitted or loaded model, or a sweep, as one self-contained HTML page.

    An earlier report at `path` is replaced. Any other file is replaced only with `overwrite`.
    """
    files, where = filesystem(path)
    try:
        if files.isdir(where):
            raise StoreError(f"{path} is a folder. Name a file, such as report.html.")
        if not overwrite and files.exists(where) and _MARK not in files.cat_file(where, 0, 512):
            raise StoreError(
                f"{path} exists and is not a report. Choose another name, or replace it with "
                "--overwrite (overwrite=True)."
            )
        content = page(result).encode(errors="replace")
        if is_url(path) or (Path(where).exists() and not Path(where).is_file()):  # such as a pipe
            files.pipe_file(where, content)
        else:
            Path(where).parent.mkdir(parents=True, exist_ok=True)
            with replacing(Path(where)) as draft:
                draft.write_bytes(content)
    except StoreError:
        raise
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error}") from error


def page(result: Any) -> str:
    if isinstance(result, Sweep):
        return _sweep_page(result)
    view = View.of(result, shareable=True)
    return render("result.html", recipe=recipes.of_model(view.result), **_model_values(view))


def _sweep_page(sweep: Sweep) -> str:
    """The whole sweep, and then one model in full: the elbow's, at the largest strength."""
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
        recipe=recipes.of_sweep(figures, view.result),
        **_model_values(view),
    )


def _model_values(view: View) -> dict[str, Any]:
    return findings.of_model(view) | {
        "version": __version__,
        "sketches": findings.sketches(view),
        "features": findings.feature_rows(view, _TABLE_FEATURES),
        "pictures": pictures.of_model(view),
    }
