"""The driver of the gradient solver, which keeps the S of data larger than memory in a folder."""

from collections.abc import Sequence
from dataclasses import replace

from fairaa_dask.execution.preflight import check_writing
from fairaa_dask.fit.checkpoint import Checkpoint
from fairaa_dask.fit.checkpoint_format import Run
from fairaa_dask.fit.drivers.base import Driver
from fairaa_dask.passes.gradient_steps import LostSError, SFolder
from fairaa_dask.passes.reader import Reader
from fairaa_dask.solvers import pgd
from fairaa_dask.solvers.problem import Problem

_SHARED_FOLDER = (
    "The gradient solver keeps S in the checkpoint, or else in `work_dir`, "
    "so every worker must see that place."
)


class GradientDriver(Driver):
    """Gives each model a folder for S, and goes back a state if the S of a saved one is lost."""

    def _solved(
        self, problems: Sequence[Problem], reader: Reader, checkpoint: Checkpoint
    ) -> list[Run]:
        if problems[0].base.complete:  # the state holds S
            return super()._solved(problems, reader, checkpoint)
        with checkpoint.s_location() as location:
            if not reader.data.X.on_driver:
                check_writing(f"{location.parent}/S", location.parent, _SHARED_FOLDER)
            while True:
                runs, loops = self._begun(problems, reader, checkpoint), []
                for i, run in enumerate(runs):
                    resumed = len(run.state.losses), location.place(i, run.s_location)
                    folder = SFolder(
                        location.place(i), reader.data.edges, location.spare_states, resumed
                    )
                    loops.append(pgd.solve_stored(problems[i], run.state, folder))
                runs = [replace(run, s_location=location.name) for run in runs]
                try:
                    return self._advanced(problems, runs, loops, reader, checkpoint)
                except LostSError as error:
                    if not checkpoint.distrust(error):  # else an earlier state's S may be whole
                        raise
