"""Saving a fit as it goes, and going on from what was saved."""

import numbers
import os
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from fairaa_dask.errors import DataChangedError, DataWarning, InputError
from fairaa_dask.estimators.checkpoint_format import STORED, Run, SavedSample, SavedState
from fairaa_dask.estimators.checkpoint_identity import check_same_fit, new_header
from fairaa_dask.estimators.checkpoint_reads import RememberingReader
from fairaa_dask.estimators.options import DataOptions, ModelOptions
from fairaa_dask.estimators.preparation import Prepared, prepare
from fairaa_dask.io.checkpoint_folders import open_folder
from fairaa_dask.io.checkpoint_trees import DamagedError
from fairaa_dask.io.checkpoints import (
    SAMPLE,
    START_AFRESH,
    Files,
    read_header,
    settle_header,
    state_name,
)
from fairaa_dask.io.data import Data
from fairaa_dask.io.locations import Location, is_url
from fairaa_dask.io.work import RemoteFolder, work_folder
from fairaa_dask.passes.reader import Reader
from fairaa_dask.passes.staging import Staged
from fairaa_dask.progress import Progress

_VERIFYING = "verify", "comparing the data with the checkpoint"


@dataclass(frozen=True)
class Shelf:
    """Where one run of the gradient solver keeps S."""

    parent: str
    name: str
    spare_states: int = 0
    """How many states before the latest must stay usable."""

    def place(self, model: int, name: str = "") -> str:
        """A model's folder on this shelf, or on that of another run."""
        return f"{self.parent}/{name or self.name}/{model}"


@dataclass(eq=False)
class Checkpoint:
    """The steps at which a fit can be saved and resumed. This base keeps nothing."""

    options: DataOptions
    models: Sequence[ModelOptions]
    progress: Progress
    work_dir: Location | None

    @property
    def id(self) -> str | None:
        """What a result remembers of its checkpoint, so that a rerun knows its own output."""
        return None

    def prepare(self, staged: Staged) -> tuple[Prepared, Reader]:
        """What the reads before the solver find, and the reader for its passes."""
        prepared = prepare(staged.data, self.options, self.models, self.progress, staged.reads)
        return prepared, prepared.reader(staged.data, self.progress)

    def restore(self) -> list[Run] | None:
        """Each model's progress in the latest state that is whole."""
        return None

    def distrust(self, error: Exception) -> bool:
        """Pass over the restored state from now on. False if the fit has gone beyond it."""
        return False

    def save(self, runs: list[Run]) -> None:
        """Keep each model's progress."""

    def verify(self) -> None:
        """Compare the data with those that were saved, unless a pass has done so."""

    @contextmanager
    def shelf(self) -> Iterator[Shelf]:
        """Room for the gradient solver's S, until the block ends."""
        remote = self.work_dir is not None and is_url(self.work_dir)
        folder = RemoteFolder(self.work_dir or "") if remote else work_folder(self.work_dir)
        try:
            yield Shelf(folder.name, "S")
        finally:
            folder.cleanup()


@contextmanager
def checkpointing(
    params: Mapping[str, Any],
    data: Data,
    options: DataOptions,
    models: Sequence[ModelOptions],
    progress: Progress,
) -> Iterator[Checkpoint]:
    """Hold the checkpoint that an estimator's `params` name, if any, until the block ends."""
    if (location := params["checkpoint"]) is None:
        yield Checkpoint(options, models, progress, params["work_dir"])
        return
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise InputError(f"checkpoint must be a folder's path or URL, or None, not {location!r}.")
    folder, ours = open_folder(location), new_header(data, options, models)
    read_header(folder)  # before the lock, which would leave a file in a stranger's folder
    with folder.locked() as alone:
        files = Files(folder, settle_header(folder, ours), STORED)
        check_same_fit(files, ours, seeded=isinstance(params["random_state"], numbers.Integral))
        options = replace(options, seed=files.header.seed)
        try:
            yield _Stored(options, models, progress, params["work_dir"], files, alone)
        except DataChangedError as error:
            raise DataChangedError(
                f"{error} The checkpoint at {folder} is for the data as they were. {START_AFRESH}"
            ) from error
        except InputError:
            if not files.states() and (files.header is ours or SAMPLE not in folder.names()):
                files.remove("")  # so that the mended settings or data are not refused
            raise
        except KeyboardInterrupt as stop:
            stop.add_note(f"The same fit, run again, resumes from the checkpoint at {folder}.")
            raise


@dataclass(eq=False)
class _Stored(Checkpoint):
    files: Files
    alone: bool
    """Whether a lock keeps other runs out."""
    _reader: RememberingReader = field(init=False)
    _verified: bool = False
    _restored: int | None = None
    _distrusted: dict[int, Exception] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.files.header.id

    @property
    def _fingerprint(self) -> str:
        assert self._reader.marks is not None
        return self._reader.marks.fingerprint

    def prepare(self, staged: Staged) -> tuple[Prepared, Reader]:
        try:
            saved = self.files.load(SAMPLE)
        except DamagedError as error:
            self._warn(SAMPLE, error, "The fit begins again, with the same seed.")
            self.files.remove(SAMPLE)
            saved = None
        prepared = self._resumed(saved, staged.data) if saved else self._afresh(staged)
        if prepared is None:  # another run saved its sample first, and the states will be of that
            return self.prepare(staged)
        self._reader = self._reader_of(prepared, staged.data)
        return prepared, self._reader

    def _reader_of(self, prepared: Prepared, data: Data) -> RememberingReader:
        remembering = partial(RememberingReader, self.files, prepared.marks.fingerprint)
        return remembering(**vars(prepared.reader(data, self.progress)))

    def _afresh(self, staged: Staged) -> Prepared | None:
        reader = partial(RememberingReader, self.files, self._surviving_fingerprint())
        prepared = prepare(
            staged.data, self.options, self.models, self.progress, staged.reads, reader
        )
        if SAMPLE not in self.files.folder.names():
            self.files.remove("state-")  # any that exist are in the terms of a lost sample
        if not self.files.save(SAMPLE, SavedSample.of(prepared, staged.data.edges), replace=False):
            return None
        self.files.remove("read-")
        self._verified = True
        return prepared

    def _surviving_fingerprint(self) -> str | None:
        """Without a sample, a state or a saved read may still know the data."""
        for name in self.files.names("state-", "read-"):
            with suppress(DamagedError):
                if saved := self.files.load(name):
                    return str(saved.fingerprint)
        return None

    def _resumed(self, saved: SavedSample, data: Data) -> Prepared:
        if (prepared := saved.with_kernel(self.options.kernel)) is None:
            raise InputError(
                f"The checkpoint at {self.files.folder} was made with other settings: the kernel "
                f"now gives other values. {START_AFRESH}"
            )
        if tuple(saved.edges) == data.edges:
            return prepared
        # The data were chunked anew, so only the sum of the marks can be compared.
        reader = self._reader_of(prepared, data)
        reader.marks = None
        reader.scan([], *_VERIFYING)
        assert reader.marks is not None
        self._verified = True
        return replace(prepared, marks=reader.marks)

    def restore(self) -> list[Run] | None:
        if (latest := self._latest()) is None:
            self._restored = None
            return None
        self._restored, runs = latest[0], latest[1].runs
        self._reader.reads = max(run.reads for run in runs)
        self.progress.say(
            f"Resuming from {self.files.folder}: every iteration is done already."
            if all(run.state.done for run in runs)
            else f"Resuming from {self.files.folder}, at iteration {_iterations(runs) + 1}."
        )
        return runs

    def _latest(self) -> tuple[int, SavedState] | None:
        latest, damaged = None, {}
        for number in self.files.states():
            try:
                if number in self._distrusted:
                    damaged[number] = self._distrusted[number]
                elif state := self.files.load(state_name(number)):
                    latest = number, state
                    break
            except DamagedError as error:
                damaged[number] = error
        earlier = f"the previous state, {state_name(latest[0])}" if latest else "its start"
        for number, reason in damaged.items():
            self._warn(state_name(number), reason, f"The fit falls back to {earlier}.")
        return latest

    def distrust(self, error: Exception) -> bool:
        if self._restored is not None:
            self._distrusted[self._restored] = error
            self._reader.forget()
        return self._restored is not None

    def save(self, runs: list[Run]) -> None:
        number = _iterations(runs) + (runs[0].solution is not None)
        self.files.save(state_name(number), SavedState(runs, self._fingerprint))
        self.files.tidy(number)
        self._reader.forget()
        self._restored = None

    def verify(self) -> None:
        if not (self._verified or self._reader.has_read):
            Reader.scan(self._reader, [], *_VERIFYING)

    @contextmanager
    def shelf(self) -> Iterator[Shelf]:
        name = f"S-{0 if self.alone else uuid.uuid4().hex}"
        yield Shelf(self.files.folder.location, name, spare_states=1)
        self.files.remove("S-")

    def _warn(self, name: str, error: Exception, outcome: str) -> None:
        warnings.warn(
            f"The checkpoint at {self.files.folder} is damaged in {name} ({error}). {outcome}",
            DataWarning,
            stacklevel=2,
        )


def _iterations(runs: list[Run]) -> int:
    return max(len(run.state.losses) for run in runs)
