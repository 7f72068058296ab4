"""`fairaa name` shows a result's archetypes, and stores names for them."""

import click

from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.printing import note, say
from fairaa_dask.errors import StoreError


@click.command(short_help="Name a result's archetypes, for every later command.")
@click.argument("result")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--clear", is_flag=True, help="Remove the names.")
def name(result: str, names: tuple[str, ...], clear: bool) -> None:
    """Store one NAME for each archetype of RESULT, in their order, and show them.

    Without a NAME, only show the archetypes. Nothing is fitted again, and no mixture changes.

    \b
    Example:
      fairaa name personas.zarr "Young starter" Retiree Professional
    """
    if names and clear:
        raise click.UsageError("Give names or --clear, and not both.")
    with quick_imports():
        from fairaa_dask.cli.archetypes import archetype_lines
        from fairaa_dask.fit.saving import load_result
        from fairaa_dask.records.names import store_names

    model = load_result(result)
    if names or clear:
        model = model.named(names or None)
        store_names(result, model.names)
    say("\n".join(archetype_lines(model)))


def keep_names(store: str, names: list[str]) -> None:
    """Store the names that another command was given, if `store` is of one model and has none."""
    from fairaa_dask.records.names import NAMES, checked_names, store_names
    from fairaa_dask.storage.format import KIND, MIXTURES, RESULT, SWEEP, open_complete

    attrs = open_complete(store, RESULT, MIXTURES, SWEEP).attrs
    if attrs[KIND] == SWEEP or attrs.get(NAMES) == names:
        return
    if attrs.get(NAMES):
        note(f"{store} keeps its own names. `fairaa name` changes them.")
        return
    try:
        store_names(store, checked_names(names, len(names)))
    except StoreError as error:
        note(f"Later commands will not know these names. {error}")
    else:
        note(f"{store} now has these names, for every later command.")
