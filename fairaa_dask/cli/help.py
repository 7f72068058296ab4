"""A command's help shows an example, then its own and the common options, and then sections."""

from collections.abc import Sequence
from typing import Any

import click

_SECTIONS = {
    "Hiding the attribute": "--sensitive --sensitive-kind --sensitive-from-file --bands --max-leak "
    "--blind --equalize --fairness --lam --plain --no-audit",
    "Columns and their values": "--columns --exclude --id --weights --categorical --ordinal "
    "--as-is --na --missing --unseen --scale --standardize --log",
    "Reading table files": "--sheet --names --skip-rows --sep --decimal --encoding",
    "Reading arrays, grids and AnnData": "--var --n-components --sample-dim --feature-weights",
    "Other kinds of archetypes": "--trim --archetypoids --accommodate --enclose --archetypes "
    "--kernel "
    "--gamma --landmarks",
    "The solver": "--seed --solver --init --n-init --max-iter --tol",
    "What is written and printed": "--archetype-names --bootstrap --significance "
    "--keep-sensitive --keep-errors "
    "--keep-outliers --keep-order --json --quiet",
    "Long runs and clusters": "--checkpoint --work-dir --workers --threads --memory-limit "
    "--scheduler --scheduler-file --wait",
}
"""The flags under each heading, in their order. A flag that is not here is listed first."""


class Sectioned(click.Command):
    """A command whose help starts with `examples`, and lists the `common` flags with its own."""

    def __init__(
        self, *args: Any, examples: Sequence[str], common: Sequence[str] = (), **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.examples, self.common = examples, common

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the examples, and then the options in their sections."""
        with formatter.section(f"Example{'s' * (len(self.examples) > 1)}"):
            for example in self.examples:
                formatter.write(f"  fairaa {self.name} {example}\n")
        records = {
            max(each.opts, key=len): record
            for each in self.params
            if isinstance(each, click.Option) and (record := each.get_help_record(ctx))
        }
        sections = {
            title: [flag for flag in flags.split() if flag in records and flag not in self.common]
            for title, flags in _SECTIONS.items()
        }
        later = {*self.common, *(flag for flags in sections.values() for flag in flags)}
        first = [*(flag for flag in records if flag not in later), *self.common]
        for title, flags in {"Common options": first, **sections}.items():
            if flags:
                with formatter.section(title):
                    formatter.write_dl([records[flag] for flag in flags])
