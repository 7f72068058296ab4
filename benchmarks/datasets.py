"""The data of the benchmarks: public tables, seeded mixtures and shapes that are hard to fit."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

NO_REAL_DATA = "FAIRAA_DATA is not set"
NOISE = 0.3


@dataclass(frozen=True)
class Dataset:
    """Rows ``X`` (n, d) and their groups as codes from 0, in NumPy or Zarr, and the K to fit."""

    X: Any
    groups: Any
    k: int


def has_real_data() -> bool:
    return bool(os.environ.get("FAIRAA_DATA"))


def _read(name: str, **options: object) -> pd.DataFrame:
    return pd.read_csv(Path(os.environ["FAIRAA_DATA"]) / name, **options)


def _z_scores(table: pd.DataFrame | np.ndarray) -> np.ndarray:
    X = np.ascontiguousarray(table, dtype=np.float64)
    return (X - X.mean(axis=0)) / X.std(axis=0)


def _paper(name: str) -> Dataset:
    table = _read(f"paper/{name}.csv")
    groups = pd.factorize(table.pop("group"), sort=True)[0]
    return Dataset(np.ascontiguousarray(table), groups, k=3)


def toy() -> Dataset:
    """The paper's triangle, whose halves are the groups."""
    return _paper("toy")


def blobs() -> Dataset:
    """The paper's four blobs, each a group."""
    return _paper("blobs")


def ansur(complete: bool = False) -> Dataset:
    """ANSUR I by sex, z-scored.

    The code -999 stays in, as it does in the best known fits, unless ``complete`` drops its rows.
    """
    men, women = (
        _read(f"ansur1/ansur{sex}.csv", encoding="utf-8-sig").iloc[:, 1:].to_numpy()
        for sex in ("Men", "Women")
    )
    groups = np.repeat([0, 1], [len(men), len(women)])
    X = np.vstack([men, women])
    kept = (X != -999).all(axis=1) | (not complete)
    return Dataset(_z_scores(X[kept]), groups[kept], k=4)


def ansur2() -> Dataset:
    """The 93 body measures of ANSUR II by sex, z-scored."""
    men, women = (
        _read(f"ansur2/ANSUR II {sex} Public.csv", encoding="latin-1").iloc[:, 1:94].to_numpy()
        for sex in ("MALE", "FEMALE")
    )
    groups = np.repeat([0, 1], [len(men), len(women)])
    return Dataset(_z_scores(np.vstack([men, women])), groups, k=4)


def nhanes_by_sex() -> Dataset:
    """Age, blood pressures and body measures in the complete rows of NHANES, z-scored, by sex."""
    table = _read("nhanes/nhanes_2015_2016.csv").filter(regex="^(BPX|BMX|RIDAGEYR|RIAGENDR)")
    table = table.dropna()
    groups = pd.factorize(table.pop("RIAGENDR"), sort=True)[0]
    return Dataset(_z_scores(table), groups, k=4)


def held_out(data: Dataset) -> tuple[Dataset, Dataset]:
    """A random two thirds of the rows, and the other third."""
    new = np.random.default_rng(0).permutation(len(data.X)) % 3 == 0
    return _divided(data, new)


def _divided(data: Dataset, new: np.ndarray) -> tuple[Dataset, Dataset]:
    first, second = (Dataset(data.X[rows], data.groups[rows], data.k) for rows in (~new, new))
    return first, second


def blood_cells() -> Any:
    """700 blood cells as AnnData."""
    import anndata

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the file is in an old format
        return anndata.read_h5ad(Path(os.environ["FAIRAA_DATA"]) / "pbmc" / "pbmc68k_reduced.h5ad")


def adult() -> Dataset:
    """Age, years of education, capital gain, capital loss and hours in Adult, z-scored, by sex."""
    table = _read("adult/adult.data", header=None, skipinitialspace=True)
    groups = pd.factorize(table[9], sort=True)[0]
    return Dataset(_z_scores(table[[0, 4, 10, 11, 12]]), groups, k=4)


def adult_table() -> pd.DataFrame:
    """All columns of adult.data, by name, with NaN in its gaps."""
    names = (
        "age workclass weight education education_years marital occupation relationship race sex "
        "capital_gain capital_loss hours country income"
    )
    return _read("adult/adult.data", names=names.split(), skipinitialspace=True, na_values="?")


def nhanes() -> np.ndarray:
    """The seven body measures and four blood pressures of NHANES 2015–2016, with their gaps."""
    return _read("nhanes/nhanes_2015_2016.csv").filter(regex="^(BMX|BPX)").to_numpy()


def adult_split(one_hot: bool = False, race: bool = False) -> tuple[Dataset, Dataset]:
    """The columns of ``adult`` in adult.data and in adult.test, both scaled as the first.

    ``one_hot`` adds work class, marital status, occupation, relationship and race as unscaled
    features. ``race`` makes race a second attribute.
    """
    train, test = _read("adult/adult.data", header=None, skipinitialspace=True), _adult_test()
    table, numeric = pd.concat([train, test]), [0, 4, 10, 11, 12]
    X = ((table[numeric] - train[numeric].mean()) / train[numeric].std(ddof=0)).to_numpy()
    if one_hot:
        X = np.hstack([X, pd.get_dummies(table[[1, 5, 6, 7, 8]])])
    codes = [pd.factorize(table[column], sort=True)[0] for column in (9, 8)]
    data = Dataset(X, np.column_stack(codes) if race else codes[0], k=6 if one_hot else 4)
    return _divided(data, np.arange(len(X)) >= len(train))


def adult_income() -> np.ndarray:
    """For each row of adult.test, 1 if its income is over 50,000 dollars, and else 0."""
    return _adult_test()[14].str.startswith(">").to_numpy(int)


def _adult_test() -> pd.DataFrame:
    return _read("adult/adult.test", header=None, skipinitialspace=True, skiprows=1)


@dataclass(frozen=True)
class Mixture:
    """Noisy mixtures of ``k`` random corners. Each group favours some corners over others."""

    columns: int = 64
    k: int = 8
    n_groups: int = 2
    seed: int = 0

    def draw(self, rows: int, block: int = 0, noise: float = NOISE) -> Dataset:
        """Draw float32 rows. Blocks are independent draws from one population."""
        population = np.random.default_rng([self.seed, 0])
        corners = population.standard_normal((self.k, self.columns), dtype=np.float32)
        concentration = population.uniform(0.2, 0.8, (self.n_groups, self.k))

        rng = np.random.default_rng([self.seed, 1, block])
        groups = rng.integers(self.n_groups, size=rows, dtype=np.int16)
        shares = rng.standard_gamma(concentration[groups])
        shares /= shares.sum(axis=1, keepdims=True)
        X = rng.standard_normal((rows, self.columns), dtype=np.float32)
        X *= noise
        X += shares.astype(np.float32) @ corners
        return Dataset(X, groups, self.k)


def heavy_tails(rows: int) -> Dataset:
    """Mixtures with Student's t noise of 3 degrees of freedom, whose kurtosis is infinite."""
    clean = Mixture().draw(rows, noise=0)
    noise = NOISE * np.random.default_rng(1).standard_t(3, clean.X.shape)
    return replace(clean, X=clean.X + noise.astype(np.float32))


def one_hot(rows: int) -> Dataset:
    """Eight related categorical variables of eight levels each, so that rows tie and repeat."""
    latent = Mixture().draw(rows)
    levels = latent.X.reshape(rows, 8, 8).argmax(axis=2)
    return replace(latent, X=np.eye(8, dtype=np.float32)[levels].reshape(rows, 64))


def pure_noise(rows: int) -> Dataset:
    """A Gaussian ball: no direction is better than another, so the objective is nearly flat."""
    rng = np.random.default_rng(2)
    X = rng.standard_normal((rows, 64), dtype=np.float32)
    return Dataset(X, rng.integers(2, size=rows), k=8)


HARD_ROWS = 200_000
HARD_SHAPES: dict[str, Callable[[int], Dataset]] = {
    "heavy-tails": heavy_tails,
    "one-hot": one_hot,
    "pure-noise": pure_noise,
    "768-columns": Mixture(columns=768).draw,
    "30-archetypes": Mixture(k=30).draw,
    "50-groups": Mixture(n_groups=50).draw,
}
