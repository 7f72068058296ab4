"""Writing a page. It replaces an earlier page of ours, and any other file only on request."""

from pathlib import Path

from fairaa_dask.errors import StoreError
from fairaa_dask.storage.files import attempting
from fairaa_dask.storage.leases import replacing_as_owner
from fairaa_dask.storage.locations import Location, exists, filesystem, is_url

_MARK = b'<meta name="generator" content="fairaa-dask'
"""Every page has this near its start, which tells it from a user's own file."""


def write_html(html: str, path: Location, *, overwrite: bool) -> None:
    """Write a page, so that a failure leaves any earlier one whole."""
    check_report(path, overwrite=overwrite)
    (files, where), content = filesystem(path), html.encode(errors="replace")
    with attempting(f"write {path}"):
        if is_url(path) or (Path(where).exists() and not Path(where).is_file()):  # such as a pipe
            files.pipe_file(where, content)
        else:
            Path(where).parent.mkdir(parents=True, exist_ok=True)
            with replacing_as_owner(Path(where)) as draft:
                draft.write_bytes(content)


def check_report(path: Location, *, overwrite: bool) -> None:
    """Raise if `path` is a folder or, without `overwrite`, a file that is not a report."""
    files, where = filesystem(path)
    with attempting(f"write {path}"):
        if files.isdir(where):
            raise StoreError(f"{path} is a folder. Name a file, such as report.html.")
        if not overwrite and exists(path) and _MARK not in files.cat_file(where, 0, 512):
            raise StoreError(
                f"{path} exists and is not a report. Choose another name, or replace it with "
                "`overwrite=True`."
            )
