"""PLINK's binary genotypes, with people as rows and variants as columns."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairaa_dask.errors import required
from fairaa_dask.inputs.annotated import Annotated, distinct
from fairaa_dask.inputs.array_files import FileArray, local_path
from fairaa_dask.storage.format import reading
from fairaa_dask.storage.locations import Location

_FAM = ["fid", "iid", "father", "mother", "sex", "phenotype"]
_BIM = ["chromosome", "variant", "centimorgans", "position", "counted", "other"]
_CALLS_A_READ = 2**22
"""A read visits every variant, so it takes several people at once: 16 MiB of calls."""


def is_plink(path: str) -> bool:
    """Tell by its name whether a path is a .bed file."""
    return path.lower().endswith(".bed")


def read_plink(path: Location) -> Annotated:
    """Open a PLINK .bed file, with its .fam and .bim, as data to fit, transform or describe.

    The genotypes stay on disk. Each counts a person's copies of the first allele in the .bim file,
    and its feature is named by the variant and that allele, as in "rs123_A". A model therefore
    refuses a file that counts the other allele; PLINK's option a1-allele makes two agree. People
    are identified by their IID, or by FID_IID if IIDs repeat.

    Each block of people takes a little from every variant, so reads are slow once the .bed file no
    longer fits in the system's file cache.

    Parameters
    ----------
    path : str or path
        The .bed file.

    Returns
    -------
    data
        It goes wherever X does. Its frame `obs` has the columns fid, father, mother, sex and
        phenotype, which can be named as attributes, and takes any that you add.
    """
    bed = Path(local_path(path))
    fam, bim = _table(bed.with_suffix(".fam"), _FAM), _table(bed.with_suffix(".bim"), _BIM)
    if fam["iid"].duplicated().any():  # an ID need only be unique within its family
        fam["iid"] = fam["fid"] + "_" + fam["iid"]
    fam["sex"] = fam["sex"].map({"1": "male", "2": "female"})
    phenotype = pd.to_numeric(fam["phenotype"], errors="coerce").replace(-9, np.nan)
    is_status = phenotype.dropna().isin([0, 1, 2]).all()
    fam["phenotype"] = phenotype.map({1: "control", 2: "case"}) if is_status else phenotype
    variants = bim["variant"].mask(bim["variant"] == ".", bim["chromosome"] + ":" + bim["position"])
    names, X = distinct(variants + "_" + bim["counted"]), _Genotypes(bed, len(fam), len(bim))
    return Annotated(["X"], lambda _: (X, names), fam.set_index("iid"), has_missing_calls=True)


def _table(path: Path, columns: list[str]) -> pd.DataFrame:
    with reading(str(path)):
        table = pd.read_csv(path, sep=r"\s+", header=None, dtype=str, na_filter=False)
        return table.set_axis(columns, axis=1)


class _Genotypes(FileArray):
    """Stands for the (n, d) calls of a .bed file, with NaN for a missing one."""

    def __init__(self, path: Path, n: int, d: int) -> None:
        self.counts = n, d
        super().__init__(path)
        self.chunks = max(4, _CALLS_A_READ // d), d

    def _open(self) -> AbstractContextManager[Any]:
        library = required("bed_reader", "plink", f"Reading {self.path}")
        return library.open_bed(self.path, *self.counts, num_threads=1)

    def read(self, values: Any, region: tuple[slice, ...]) -> np.ndarray:
        return values.read((*region, slice(None))[:2], "float32", order="C")
