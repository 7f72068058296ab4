"""`fairaa demo` compares a plain fit of synthetic data with three ways to be fair."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fairaa_dask.fit.result import FitResult

_MAX_LEAK = 0.01
"""The budget of the bounded fit. A store of n rows gets at least 1 / √n, to afford some cells."""


@click.command(short_help="Compare a plain fit of a synthetic store with fair ones.")
@click.option(
    "--rows",
    type=click.IntRange(min=100),
    default=200_000,
    show_default=True,
    help="The size of the store.",
)
@click.option("--keep", metavar="FOLDER", help="Leave the store at FOLDER/data.zarr.")
def demo(rows: int, keep: str | None) -> None:
    """Write a store of made-up athletes in two groups, fit it in four ways, and compare."""
    click.echo("Loading. The first run compiles the solver, which takes a while.", err=True)
    from fairaa_dask.datasets import write_athletes
    from fairaa_dask.estimators.base import spec_of
    from fairaa_dask.estimators.models import AA, FairAA
    from fairaa_dask.evaluation.auditor import Auditor
    from fairaa_dask.fit import fit
    from fairaa_dask.inputs.zarr_stores import open_data

    with nullcontext(keep) if keep else TemporaryDirectory(prefix="fairaa-demo-") as folder:
        path = Path(folder, "data.zarr")
        if not _is_demo_store(path, rows):
            write_athletes(path, rows)
        data = open_data(path, sensitive=["group"])
        estimators = {
            "plain": AA(3),
            "equal means": FairAA(3, equalize="means"),
            "fair": FairAA(3),
            "bounded": FairAA(3, max_leak=max(_MAX_LEAK, round(rows**-0.5, 2))),
        }
        results = []
        for name, estimator in estimators.items():
            click.echo(f"\nThe {name} fit of {rows:,} rows", err=True)
            results.append(fit(spec_of(estimator.set_params(random_state=0, verbose=True)), data))
    auditor = Auditor.from_training(results[0])
    _compare(*map(auditor.audited, results[:2]), *results[2:])


def _is_demo_store(path: Path, rows: int) -> bool:
    """Whether an earlier run left the same store, so that running again changes nothing."""
    from fairaa_dask.storage.format import open_complete

    return path.exists() and open_complete(path, "data").attrs.get("athletes") == [rows, 0]


def _read_back(result: "FitResult") -> str:
    """How well the group is read from the mixtures, by the fit's own figure or by its audit."""
    if result.leak:
        return f"{result.leak.expected:.1%}"
    if result.hiding:
        return f"{worst.score.value:.1%}" if (worst := result.hiding.worst) else "unchecked"
    scores = result.audit.worst.on_S if result.audit else None
    return f"{scores.best.value:.1%}" if scores else "unchecked"


def _compare(
    plain: "FitResult", equal: "FitResult", fair: "FitResult", bounded: "FitResult"
) -> None:
    """Print the plain and the fair archetypes, matched one to one, and every fit's figures."""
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

    fits = plain, equal, fair, bounded
    figures = Table("", "plain", "equal means", "fair", "bounded", box=None)
    figures.add_row("group read back", *map(_read_back, fits))
    figures.add_row(
        "explained variance", *(f"{m.outcome.explained_variance_ratio:.1%}" for m in fits)
    )
    figures.add_row("group gap", *(f"{m.outcome.group_gap:.2g}" for m in fits))
    figures.add_row("reads of X", *(str(m.outcome.n_passes) for m in fits))
    console = Console(highlight=False)
    for part in ("", table, "", figures, ""):
        console.print(part)
    assert bounded.leak
    assert fair.hiding
    console.print(
        "The group is read back as a balanced accuracy on held-out rows, where chance is 50%.\n\n"
        f"The fair fit is the default. {fair.hiding.sentence()}\n\n"
        "With --equalize means both groups only get the same mean mixture. That stops linear "
        f"classifiers, and the better of two classifiers reads {_read_back(equal)}.\n\n"
        f"The bounded fit (--max-leak {bounded.leak.max_leak:g}) keeps the fair archetypes, and "
        f"gives each row one of {bounded.leak.n_cells:,} mixtures. {bounded.leak.sentence()}"
    )
