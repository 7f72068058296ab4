"""Fair archetypal analysis for data larger than memory.

`AA`, `FairAA`, `KernelAA` and `FairKernelAA` are scikit-learn estimators; start with
`help(FairAA)`. `audit` measures what a model's mixtures reveal, `sweep` fits many models at once,
and `load` opens a saved result. `describe` relates the archetypes to other variables, and `nearest`
finds the rows closest to them. `plot` draws results, and `gradients` has the paper's formulas.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairaa_dask import notebooks

if TYPE_CHECKING:
    from fairaa_dask.estimators.models import AA, FairAA, FairKernelAA, KernelAA
    from fairaa_dask.evaluation.audit import audit
    from fairaa_dask.evaluation.drift import drift
    from fairaa_dask.evaluation.significance import significance
    from fairaa_dask.evaluation.sweep import sweep
    from fairaa_dask.inputs.annotated.matrix_market import read_mtx
    from fairaa_dask.inputs.annotated.plink import read_plink
    from fairaa_dask.interpretation.bootstrap import bootstrap
    from fairaa_dask.interpretation.describe import describe
    from fairaa_dask.interpretation.nearest import nearest
    from fairaa_dask.loading import load

__all__ = [
    "AA",
    "FairAA",
    "FairKernelAA",
    "KernelAA",
    "audit",
    "bootstrap",
    "describe",
    "drift",
    "load",
    "nearest",
    "read_mtx",
    "read_plink",
    "significance",
    "sweep",
]
__version__ = "0.2.0"

# The scientific stack takes seconds to import, and `fairaa --help` must not wait for it.
_HOMES = {
    "AA": "estimators.models",
    "FairAA": "estimators.models",
    "KernelAA": "estimators.models",
    "FairKernelAA": "estimators.models",
    "audit": "evaluation.audit",
    "bootstrap": "interpretation.bootstrap",
    "describe": "interpretation.describe",
    "drift": "evaluation.drift",
    "load": "loading",
    "nearest": "interpretation.nearest",
    "read_mtx": "inputs.annotated.matrix_market",
    "read_plink": "inputs.annotated.plink",
    "significance": "evaluation.significance",
    "sweep": "evaluation.sweep",
}
notebooks.attach(lambda subject: import_module(f"{__name__}.report.displays").display(subject))


def __getattr__(name: str) -> Any:
    """Import a public name at its first use."""
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("gradients", "plot"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
