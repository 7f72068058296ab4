"""Saving a fit as it goes, and going on from what was saved."""

import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from dask.base import tokenize

from fairaa_dask.errors import DataChangedError, DataWarning, InputError
from fairaa_dask.execution.graphs import ALL_BLOCKS
from fairaa_dask.execution.staging import Staged
from fairaa_dask.fit.checkpoint_format import (
    STORED,
    Run,
    SavedRead,
    SavedSample,
    SavedState,
    check_same_fit,
    new_header,
)
from fairaa_dask.fit.mixing.draws import with_keys
from fairaa_dask.fit.options import Spec
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.preparation.reads import prepare
from fairaa_dask.inputs.data import Data
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.passes.reader import Reader, Scan, counts_as_a_read
from fairaa_dask.progress import Progress
from fairaa_dask.storage.checkpoints import (
    SAMPLE,
    START_AFRESH,
    CheckpointFiles,
    open_folder,
    read_header,
    read_name,
    settle_header,
    state_name,
)
from fairaa_dask.storage.codec import DamagedError
from fairaa_dask.storage.leases import shared_folder

_VERIFYING = "comparing the data with the checkpoint"


@dataclass(frozen=True)
class SLocation:
    """Where one run of the gradient solver keeps S."""

    parent: str
    name: str
    spare_states: int = 0
    """How many states before the latest must stay usable."""

    def place(self, model: int, name: str = "") -> str:
        """The folder of one model's S: in this run's location, or in that of the run `name`."""
        return f"{self.parent}/{name or self.name}/{model}"


@dataclass(eq=False)
class Checkpoint:
    """The steps at which a fit can be saved and resumed. This base class keeps nothing."""

    specs: Sequence[Spec]
    seed: int
    progress: Progress

    @property
    def id(self) -> str | None:
        """What a result remembers of its checkpoint, so that a rerun knows its own output."""
        return None

    def prepare(self, staged: Staged) -> tuple[Prepared, Reader]:
        """What the reads before the solver find, and the reader for its passes."""
        reader = Reader(staged.data, (), self.progress, reads=staged.reads)
        prepared = prepare(reader, self.specs, self.seed)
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
    def s_location(self) -> Iterator[SLocation]:
        """Room for the gradient solver's S, until the block ends."""
        folder = shared_folder(self.specs[0].run.work_dir)
        try:
            yield SLocation(folder.name, "S")
        finally:
            folder.cleanup()


@contextmanager
def checkpointing(specs: Sequence[Spec], data: Data, progress: Progress) -> Iterator[Checkpoint]:
    """Hold the checkpoint that the specs name, if any, until the block ends."""
    run, seed = specs[0].run, specs[0].run.draw_seed()
    if run.checkpoint is None:
        yield Checkpoint(specs, seed, progress)
        return
    folder, ours = open_folder(run.checkpoint), new_header(data, specs, seed)
    read_header(folder)  # before the lock, which would leave a file in a stranger's folder
    with folder.locked() as alone:
        files = CheckpointFiles(folder, settle_header(folder, ours), STORED)
        check_same_fit(files, ours, seeded=run.seeded)
        if note := files.header.note:
            progress.say(note)
        try:
            yield _StoredCheckpoint(specs, files.header.seed, progress, files, alone)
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
class _StoredCheckpoint(Checkpoint):
    """A checkpoint in a folder, which holds the sample and the last two states."""

    files: CheckpointFiles
    alone: bool
    """Whether a lock keeps other runs out."""
    _reader: "_RememberingReader" = field(init=False)
    _verified: bool = False
    _restored: int | None = None
    _distrusted: dict[int, Exception] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.files.header.id

    @property
    def _draws(self) -> RowDraws | None:
        stored = self.files.header.draws
        return RowDraws.restored(stored) if stored else None

    @property
    def _fingerprint(self) -> str:
        assert self._reader.checksums is not None
        return self._reader.checksums.fingerprint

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
        if draws := self._draws:
            prepared = replace(prepared, mixer=replace(prepared.mixer, draws=draws))
        self._reader = self._reader_of(prepared, staged.data)
        return prepared, self._reader

    def _remembering(self, reader: Reader, fingerprint: str | None) -> "_RememberingReader":
        return _RememberingReader(**vars(reader), cache=_ReadCache(self.files, fingerprint))

    def _reader_of(self, prepared: Prepared, data: Data) -> "_RememberingReader":
        reader = prepared.reader(data, self.progress)
        return self._remembering(reader, prepared.source.checksums.fingerprint)

    def _afresh(self, staged: Staged) -> Prepared | None:
        """Prepare the data and save the sample. None if another run has saved its own first."""
        reader = Reader(with_keys(staged.data, self._draws), (), self.progress, reads=staged.reads)
        reader = self._remembering(reader, self._surviving_fingerprint())
        prepared = prepare(reader, self.specs, self.seed)
        if SAMPLE not in self.files.folder.names():
            self.files.remove("state-")  # any that exist are in the terms of a lost sample
        if not self.files.save(SAMPLE, SavedSample.of(prepared, staged.data.edges), replace=False):
            return None
        self.files.remove("read-")
        self._verified = True
        return prepared

    def _surviving_fingerprint(self) -> str | None:
        """The data's fingerprint as a state or a saved read knows it, when the sample is lost."""
        for name in self.files.names("state-", "read-"):
            with suppress(DamagedError):
                if saved := self.files.load(name):
                    return str(saved.fingerprint)
        return None

    def _resumed(self, saved: SavedSample, data: Data) -> Prepared:
        """What the saved sample holds, made to fit this run's kernel function and chunks."""
        if (prepared := saved.with_kernel(self.specs[0].core.kernel)) is None:
            raise InputError(
                f"The checkpoint at {self.files.folder} was made with other settings: the kernel "
                f"now gives other values. {START_AFRESH}"
            )
        if tuple(saved.edges) == data.edges:
            return prepared
        # The data were chunked anew, so only the sum of the checksums can be compared.
        reader = replace(self._reader_of(prepared, data), checksums=None)
        reader.scan([], "verify", _VERIFYING)
        assert reader.checksums is not None
        self._verified = True
        return replace(prepared, source=replace(prepared.source, checksums=reader.checksums))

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
        """The latest state that is whole, with its number. It warns of later, damaged ones."""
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
            self._reader.cache.unsaved = None
        return self._restored is not None

    def save(self, runs: list[Run]) -> None:
        number = _iterations(runs) + (runs[0].solution is not None)
        self.files.save(state_name(number), SavedState(runs, self._fingerprint))
        self.files.tidy(number)
        self._reader.cache.unsaved = None
        self._restored = None

    def verify(self) -> None:
        if not (self._verified or self._reader.cache.has_read):
            Reader.scan(self._reader, [], "verify", _VERIFYING)

    @contextmanager
    def s_location(self) -> Iterator[SLocation]:
        name = f"S-{0 if self.alone else uuid.uuid4().hex}"
        yield SLocation(self.files.folder.location, name, spare_states=1)
        self.files.remove("S-")

    def _warn(self, name: str, error: Exception, outcome: str) -> None:
        warnings.warn(
            f"The checkpoint at {self.files.folder} is damaged in {name} ({error}). {outcome}",
            DataWarning,
            stacklevel=2,
        )


@dataclass(eq=False)
class _ReadCache:
    """The reads that lie between two saves, kept so that a kill costs one of them at most.

    A read is saved when the next begins, under a name made from all that it was asked. By then
    its results have passed validation. The last read before a save is never kept, so a remembered
    one is always followed by a real one, which compares the data with the remembered checksums.
    """

    files: CheckpointFiles
    fingerprint: str | None
    """That of the data, if the checkpoint knows it."""
    unsaved: tuple[str, SavedRead] | None = None
    has_read: bool = False


@dataclass(eq=False, kw_only=True)
class _RememberingReader(Reader):
    """A reader that answers from the checkpoint if an earlier run made the same read."""

    cache: _ReadCache

    def scan(
        self, scans: Sequence[Scan[Any]], stage: str, title: str, part: slice = ALL_BLOCKS
    ) -> list[Any]:
        cache = self.cache
        if cache.unsaved:
            cache.files.save(*cache.unsaved)
            cache.unsaved = None
        asked = self.reads, self.data.edges, self.attributes, self.row_filter, self.checksums
        name = read_name(tokenize(asked, scans if part == ALL_BLOCKS else (scans, part)))
        with suppress(DamagedError):
            if saved := cache.files.load(name):
                self.progress.say(f"{title}: resumed from the checkpoint")
                self.reads, self.checksums = self.reads + counts_as_a_read(part), saved.checksums
                return list(saved.results)

        results = super().scan(scans, stage, title, part)
        assert self.checksums is not None
        if cache.fingerprint not in (None, self.checksums.fingerprint):
            raise DataChangedError("The data have changed since they were first read.")
        cache.unsaved, cache.has_read = (name, SavedRead(results, self.checksums)), True
        return results


def _iterations(runs: list[Run]) -> int:
    return max(len(run.state.losses) for run in runs)
