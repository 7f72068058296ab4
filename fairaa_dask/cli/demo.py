"""`fairaa demo` compares a plain and a fair fit of synthetic data."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fairaa_dask.fit.result import FitResult


@click.command(short_help="Fit a synthetic store, plain and fair, and compare the two.")
@click.option(
    "--rows",
    type=click.IntRange(min=100),
    default=200_000,
    show_default=True,
    help="The size of the store.",
)
@click.option("--keep", metavar="FOLDER", help="Leave the store at FOLDER/data.zarr.")
def demo(rows: int, keep: str | None) -> None:
    """Write a store of made-up athletes in two groups, fit it plain and fair, and compare."""
    click.echo("Loading. The first run compiles the solver, which takes about a minute.", err=True)
    from fairaa_dask.datasets import write_athletes
    from fairaa_dask.estimators.base import spec_of
    from fairaa_dask.estimators.models import AA, FairAA
    from fairaa_dask.fit import fit
    from fairaa_dask.inputs.zarr_stores import open_data

    with nullcontext(keep) if keep else TemporaryDirectory(prefix="fairaa-demo-") as folder:
        path = Path(folder, "data.zarr")
        if not _is_demo_store(path, rows):
            write_athletes(path, rows)
        data = open_data(path, sensitive=["group"])
        results = []
        for name, estimator in (("plain", AA), ("fair", FairAA)):
            click.echo(f"\nThe {name} fit of {rows:,} rows", err=True)
            results.append(fit(spec_of(estimator(3, random_state=0, verbose=True)), data))
    _compare(*results)


def _is_demo_store(path: Path, rows: int) -> bool:
    """Whether an earlier run left the same store, so that running again changes nothing."""
    from fairaa_dask.storage.format import open_complete

    return path.exists() and open_complete(path, "data").attrs.get("athletes") == [rows, 0]


def _compare(plain: "FitResult", fair: "FitResult") -> None:
    """Print both fits' archetypes, matched one to one, and their figures."""
    from rich.console import Console
    from rich.table import Table
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    mine, partners = linear_sum_assignment(cdist(plain.archetypes, fair.archetypes))
    pairs = [(model, k) for model, order in ((plain, mine), (fair, partners)) for k in order]
    table = Table("", box=None, title="Archetypes", title_justify="left")
    for position, (model, _) in enumerate(pairs):
        table.add_column(f"{'plain' if model is plain else 'fair'} {position % 3}", justify="right")
    for j, name in enumerate(plain.feature_names or ()):
        table.add_row(name, *(f"{model.archetypes[k, j]:.1f}" for model, k in pairs))
    table.add_row()
    for g, label in enumerate("ab"):
        means = (f"{model.group_means[g, k]:.0%}" for model, k in pairs)
        table.add_row(f"mean mixture, group {label}", *means)

    figures = Table("", "plain", "fair", box=None)
    figures.add_row(
        "explained variance", *(f"{m.outcome.explained_variance_ratio:.1%}" for m in (plain, fair))
    )
    figures.add_row("group gap", *(f"{m.outcome.group_gap:.2g}" for m in (plain, fair)))
    figures.add_row("reads of X", *(str(m.outcome.n_passes) for m in (plain, fair)))
    console = Console(highlight=False)
    for part in ("", table, "", figures, ""):
        console.print(part)
    console.print(
        "In the fair fit both groups have the same mean mixture. The price is explained variance."
    )
