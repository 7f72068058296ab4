"""A command checks the places where it will write before it reads any data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from fairaa_dask.cli.printing import note
from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.annotated.matrix_market import is_matrix_market
from fairaa_dask.inputs.annotated.plink import is_plink
from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.tables.files import find_files, has_table_name, is_table
from fairaa_dask.records.grid import feature_names, read_grid
from fairaa_dask.records.table_files import SUFFIXES, column_names
from fairaa_dask.storage.checkpoints import header_at
from fairaa_dask.storage.codec import read_record
from fairaa_dask.storage.files import check_creatable
from fairaa_dask.storage.format import KIND, MIXTURES, RESULT, open_complete
from fairaa_dask.storage.locations import is_url, resolve
from fairaa_dask.storage.publishing import check_target, root_attributes


def check_places(
    inputs: Sequence[str],
    out: str,
    checkpoint: str | None = None,
    work_dir: str | None = None,
    *,
    flag: str = "--out",
) -> None:
    """Raise if a place to write is an input, holds one or lies in one, or if two of them clash.

    A folder of tables stands for its tables, so a store may lie beside them. A result stands for
    the tables that it was fitted on too.
    """
    written = {flag: out} | ({} if checkpoint is None else {"--checkpoint": checkpoint})
    for option, place in written.items():
        if not place:
            raise InputError(f"{option} is empty. Name a place to write.")
    if checkpoint and _overlap(out, checkpoint):
        raise InputError("--out and --checkpoint must be two places, neither inside the other.")
    if work_dir and _lies_in(work_dir, out):
        raise InputError("--work-dir must lie outside --out, which is replaced as a whole.")
    for source, (option, place) in product(_sources(inputs), written.items()):
        if relation := _overlap(place, source):
            raise InputError(
                f"{option} {place} {relation} the input {source}, which is never replaced or "
                "changed. Choose another place."
            )
    for given in inputs:
        if has_table_name(out) and _is_table(given) and _lies_in(out, given):
            raise InputError(
                f"--out {out} lies in the input {given}, and would be read as one of its tables "
                "next time. Choose another place."
            )
        if has_table_name(out) and not _is_table(given) and _is_fitted_table(out, given):
            raise InputError(
                f"{flag} {out} exists, with the name or the columns of the table that {given} was "
                "made from. That is never replaced: choose another place, or remove it first."
            )


def check_store_name(out: str) -> None:
    """Raise if the store would be a folder with the name of a table file."""
    if has_table_name(out):
        raise InputError(
            f"--out {out} is named like a table, but would be a Zarr store. Name it like "
            f"{Path(out).name.partition('.')[0]}.zarr. `fairaa export` and `fairaa transform` "
            f"write local files that end in {', '.join(SUFFIXES)}."
        )


def claim_output(out: str, kind: str, values: Mapping[str, Any], *, overwrite: bool) -> bool:
    """Raise unless `out` and the checkpoint in a command's `values` may be written.

    Return whether what is at `out` may be replaced.
    """
    checkpoint = values["checkpoint"]
    check_places(values["inputs"], out, checkpoint, values["work_dir"])
    check_store_name(out)
    if checkpoint is not None:
        if header_at(checkpoint) is None and not is_url(checkpoint):
            check_creatable(Path(resolve(checkpoint)), f"the checkpoint {checkpoint}")
        check_target(out, kind, overwrite=True)  # also ends a swap that a kill interrupted
        overwrite = overwrite or own_notes(out, checkpoint) is not None
    check_target(out, kind, overwrite=overwrite)
    return overwrite


def is_written(
    out: str, checkpoint: str | None, contents: Mapping[str, Any], load: Callable[[str], object]
) -> bool:
    """Whether a run from this checkpoint left a store with these contents, which still loads."""
    if (own_notes(out, checkpoint) or {}).get("contents") != contents:
        return False
    try:
        load(out)
    except StoreError:
        return False
    return True


def note_earlier_run(out: str, values: Mapping[str, Any]) -> None:
    """Tell the user that `out` was left as it is, since `is_written` found it whole."""
    if not values["quiet"]:
        note(f"An earlier run wrote {out}; --overwrite writes it again.")


def own_notes(out: str, checkpoint: str | None) -> Mapping[str, Any] | None:
    """Return the notes in the store at `out`, if it was written from this checkpoint."""
    if (header := header_at(checkpoint)) is None:
        return None
    notes = root_attributes(resolve(out)).get("notes")
    return notes if isinstance(notes, dict) and notes.get("checkpoint") == header.id else None


def _is_table(path: str) -> bool:
    return is_table(path) and not (is_matrix_market(path) or is_plink(path))


def _sources(inputs: Sequence[str]) -> Iterator[str]:
    """Yield the stores and the files that the inputs stand for."""
    for given in inputs:
        yield from map(str, find_files([given])[0]) if _is_table(given) else [given]


def _is_fitted_table(out: str, store: str) -> bool:
    """Whether the file at `out` seems to be a table that the model in `store` was fitted on.

    No path is compared, since the table may have moved, or have been read into a frame.
    """
    if is_url(resolve(out)) or not (path := Path(resolve(out))).is_file():
        return False
    if (attrs := root_attributes(resolve(store))).get(KIND) not in (RESULT, MIXTURES):
        return False
    files = attrs.get("notes", {}).get("conversion", {}).get("files", ())
    named = path.name.casefold() in {Path(file).name.casefold() for file in files}
    columns = set(map(fold, column_names(path)))
    record = read_record(open_complete(store, RESULT, MIXTURES))
    features = feature_names(record, read_grid(record)) or ()
    # A one-hot feature is called column=label.
    holds = bool(features) and all({fold(x), fold(x.partition("=")[0])} & columns for x in features)
    exported = not columns.isdisjoint(("archetype", "leading_archetype"))
    return (named and holds) if exported else (named or holds)


def _overlap(place: str, other: str) -> str | None:
    """Say how `place` stands to `other`, as a verb, or return None if they are apart."""
    inside, around = _lies_in(place, other), _lies_in(other, place)
    return "is" if inside and around else "lies in" if inside else "holds" if around else None


def _lies_in(place: str, folder: str) -> bool:
    """Whether `place` is `folder` or lies below it."""
    inner, outer = resolve(place), resolve(folder)
    if is_url(inner) or is_url(outer):
        return f"{inner}/".startswith(f"{outer}/")
    if not Path(outer).exists():
        return Path(inner).is_relative_to(outer)
    # Where letter case does not count, or a folder is mounted twice, one place has two paths.
    return any(x.exists() and x.samefile(outer) for x in (Path(inner), *Path(inner).parents))
