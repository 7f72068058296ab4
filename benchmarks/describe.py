"""`describe`: the marker genes of blood cells, and the memory that a large sparse store takes.

    python -m benchmarks.describe [--small]

The blood cells need FAIRAA_DATA. The store is AnnData in Zarr, and lists its cells in the reverse
of the fit's order, so they are matched by name. Each archetype has one planted gene.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import zarr

from benchmarks import datasets, reporting
from benchmarks.processes import measure
from benchmarks.reporting import Check
from benchmarks.single_cell import names
from fairaa_dask import AA, describe

MARKERS, FIRST = ("CD3D", "FCGR3A", "CD79A", "HLA-DQA1"), 5
K, GENES, GENES_A_CELL, MAX_GIB = 8, 20_000, 100, 1.0
FULL, SMALL, BLOCK = 1_000_000, 4_000, 4_000
BAND = GENES // GENES_A_CELL
"""A cell has one count in each band of so many genes. The first of band k marks archetype k."""


def blood_cells() -> Check:
    work, target = "blood cells, K = 4", f"each marker among an archetype's first {FIRST}"
    if not datasets.has_real_data():
        return Check(work, target, "FAIRAA_DATA is not set", None)
    cells = datasets.blood_cells()
    model = AA(4, use_rep="X_pca", random_state=0).fit(cells)
    ranks = describe(model, cells, use_rep="raw")["rank"].sel(variable=list(MARKERS)).to_pandas()
    places = (
        f"{gene} is {ranks[gene].min()} in archetype {ranks[gene].idxmin()}" for gene in ranks
    )
    return Check(work, target, ", ".join(places), bool((ranks.min() <= FIRST).all()))


def write_cells(path: Path, S: np.ndarray, cells: pd.Index) -> None:
    """Write AnnData whose CSR matrix X is never in memory."""
    genes = pd.DataFrame(index=names("gene", GENES))
    anndata.AnnData(obs=pd.DataFrame(index=cells), var=genes).write_zarr(path)
    X = zarr.open_group(path, use_consolidated=False).create_group("X", overwrite=True)
    X.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
    X.attrs["shape"] = len(S), GENES
    X.create_array("indptr", data=np.arange(len(S) + 1) * GENES_A_CELL)
    layout = {"shape": (len(S) * GENES_A_CELL,), "chunks": (BLOCK * GENES_A_CELL,)}
    counts = X.create_array("data", dtype="float32", compressors=None, **layout)
    indices = X.create_array("indices", dtype="int32", compressors=None, **layout)
    rng = np.random.default_rng(1)
    for block, start in enumerate(range(0, len(S), BLOCK)):
        places = rng.integers(1, BAND, (BLOCK, GENES_A_CELL), np.int32)
        places[:, :K] *= rng.random((BLOCK, K)) > S[start : start + BLOCK]
        indices.blocks[block] = (places + np.arange(0, GENES, BAND)).ravel()
        counts.blocks[block] = rng.integers(1, 6, places.size).astype(np.float32)


def sparse_store(folder: Path, n: int) -> list[Check]:
    path, result = folder / "cells.zarr", folder / "result.zarr"
    reporting.progress("fitting, and writing the cells")
    S, cells = np.random.default_rng(0).dirichlet([0.3] * K, n), names("cell", n)
    AA(K, n_init=1, random_state=0).fit(pd.DataFrame(S, cells)).save(result)
    write_cells(path, S[::-1], cells[::-1])
    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())

    usage = measure([sys.executable, "-m", "fairaa_dask", "describe", result, path, "--json"])
    found, peak = json.loads(usage.stdout), usage.peak_bytes / 2**30
    leading = {row["variable"] for row in found["leading"] if row["rank"] == 1}
    planted = len(leading & set(names("gene", GENES)[: K * BAND : BAND]))
    work = f"{n:,} × {GENES:,}, {GENES_A_CELL / GENES:.1%} non-zero, {size / 1e9:.2f} GB"
    read = (
        f"{usage.bytes_read / 1e9:.2f} GB read in all, with S and the code; {usage.seconds:.0f} s"
    )
    return [
        Check(work, f"under {MAX_GIB:g} GiB", f"{peak:.2f} GiB", peak < MAX_GIB, timed=True),
        Check(work, "one read", read, usage.bytes_read < 1.5 * size, timed=True),
        Check(work, "each planted gene leads", f"{planted} of {K}", planted == K),
    ]


def main(argv: Sequence[str] | None = None) -> int:
    args = reporting.parser(__doc__).parse_args(argv)
    with reporting.scratch(args.dir) as folder:
        found = [blood_cells(), *sparse_store(Path(folder), SMALL if args.small else FULL)]
    return reporting.report(found, args.small)


if __name__ == "__main__":
    sys.exit(main())
