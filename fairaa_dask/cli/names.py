"""The option by which a command takes names for the archetypes."""

import csv

import click


def _split(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> list[str] | None:
    return (
        None if text is None else next(csv.reader([" ".join(text.split())], skipinitialspace=True))
    )


archetype_names_option = click.option(
    "--archetype-names",
    "archetype_names",
    metavar="A,B,...",
    callback=_split,
    help="Names for the archetypes, in their order. Put a name that has a comma in double quotes.",
)
