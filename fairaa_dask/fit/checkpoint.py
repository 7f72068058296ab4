"""Saving a fit as it goes, and going on from what was saved."""

import hashlib
import numbers
import os
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from dask.base import tokenize

from fairaa_dask import __version__
from fairaa_dask.errors import DataChangedError, DataWarning, InputError
from fairaa_dask.execution.staging import Staged
from fairaa_dask.fit.checkpoint_format import STORED, Run, SavedRead, SavedSample, SavedState
from fairaa_dask.fit.options import DataOptions, ModelOptions
from fairaa_dask.fit.preparation import Prepared, prepare
from fairaa_dask.inputs.data import Data
from fairaa_dask.passes.reader import Reader, Scan
from fairaa_dask.progress import Progress
from fairaa_dask.storage.checkpoints import (
    SAMPLE,
    START_AFRESH,
    CheckpointFiles,
    Header,
    open_folder,
    read_header,
    read_name,
    settle_header,
    state_name,
)
from fairaa_dask.storage.codec import DamagedError, plain
from fairaa_dask.storage.leases import RemoteFolder, work_folder
from fairaa_dask.storage.locations import Location, is_url

# MERGED: What makes a fit the same fit: its settings, and the outline of its data.
# MERGED: Remembering reads where several lie between two saves, so that a kill costs one at most.


_NAMES_SHOWN = 6
GAPS_KEPT = "whether a table's gaps were kept"
"""In a header's outline of the data. The first release lacks it, and filled a table's gaps."""


def new_header(data: Data, options: DataOptions, models: Sequence[ModelOptions]) -> Header:
    settings, each = _shared_settings(options), [_model_settings(model) for model in models]
    settings |= {name: _one_or_all([model[name] for model in each]) for name in each[0]}
    settings["the number of models"] = len(models)
    return Header(uuid.uuid4().hex, options.seed, plain(settings), _outline(data), __version__)


def check_same_fit(files: CheckpointFiles, ours: Header, *, seeded: bool) -> None:
    """Without a seed of its own, a fit goes on with the one that was drawn."""
    theirs = files.header
    settings = list(_differences(theirs.settings, ours.settings))
    if seeded:
        settings += _differences({"the seed": theirs.seed}, {"the seed": ours.seed})
    data = list(_differences(theirs.data, ours.data))
    if settings or data:
        what = " and ".join(["settings"] * bool(settings) + ["data"] * bool(data))
        raise InputError(
            f"The checkpoint at {files.folder} was made with other {what}: "
            f"{'; '.join(settings + data)}. {START_AFRESH}"
        )


def _differences(theirs: dict[str, Any], ours: dict[str, Any]) -> Iterator[str]:
    """Only what the checkpoint names counts, since an older release knew fewer settings."""
    for name, value in theirs.items():
        if value != ours.get(name):
            yield f"{name} was {value} and is now {ours.get(name)}"


def _shared_settings(options: DataOptions) -> dict[str, Any]:
    kernel = options.kernel
    named = kernel if kernel and not callable(kernel.function) else None
    return {
        "standardize": options.standardize,
        "missing": options.missing,
        "sensitive_kind": options.sensitive_kind,
        "blind": options.blind,
        "kernel": named.function if named else kernel and "a callable",
        "kernel_params": named and named.params,
        "n_landmarks": kernel and kernel.n_landmarks,
    }


def _model_settings(model: ModelOptions) -> dict[str, Any]:
    return {
        "n_archetypes (-k)": model.K,
        "fairness": None if model.paper_scale else model.strength,
        "lam": model.strength if model.paper_scale else None,
        "solver": model.solver,
        "init": model.init if isinstance(model.init, str) else _digest(model.init),
        "n_init": model.n_init or "auto",
        "max_iter": model.max_iter,
        "tol": model.tol,
    }


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if values.count(values[0]) == len(values) else values


def _outline(data: Data) -> dict[str, Any]:
    """What is known without a read. The values are compared by the first read after a resume."""
    names, weights = data.feature_names, data.feature_weights
    return {
        "the number of rows": int(data.X.shape[0]),
        "the number of features": int(data.X.shape[1]),
        "the precision": data.dtype.name,
        "the list of features": list(names[:_NAMES_SHOWN]) if names else None,
        "the checksum of the feature names": _digest(np.array(names)) if names else None,
        "the list of attributes": [column.name for column in data.attributes],
        "whether the attributes are floats": [bool(column.floats) for column in data.attributes],
        "the use of row weights": data.weights is not None,
        # Weights from a cosine differ in their last digit between machines.
        "the weighting of features": None if weights is None else _digest(np.float32(weights)),
        GAPS_KEPT: data.provenance.has_gaps,
        "the masking of empty columns": data.mask_empty_columns,
    }


def _digest(values: Any) -> str:
    return f"#{hashlib.sha256(values.tobytes()).hexdigest()[:12]}"


class RememberingReader(Reader):
    """A read is saved when the next begins, under a name made from all that it was asked.

    By then its results have passed validation. And as the last read before a save is never kept,
    a remembered one is followed by a real one, which compares the data with the remembered checksums.
    """

    def __init__(
        self, files: CheckpointFiles, known: str | None, *args: Any, **kwargs: Any
    ) -> None:
        """`known` is the data's fingerprint, if the checkpoint has one."""
        super().__init__(*args, **kwargs)
        self._files, self._known = files, known
        self._unsaved: tuple[str, SavedRead] | None = None
        self.has_read = False

    def forget(self) -> None:
        """All that was read so far has been saved in another form."""
        self._unsaved = None

    def scan(self, scans: Sequence[Scan[Any]], stage: str, title: str) -> list[Any]:
        if self._unsaved:
            self._files.save(*self._unsaved)
            self._unsaved = None
        asked = self.reads, self.data.edges, self.attributes, self.policy, self.checksums
        name = read_name(tokenize(asked, scans))
        with suppress(DamagedError):
            if saved := self._files.load(name):
                self.progress.say(f"{title}: resumed from the checkpoint")
                self.reads, self.checksums = self.reads + 1, saved.checksums
                return list(saved.results)
        results = super().scan(scans, stage, title)
        assert self.checksums is not None
        if self._known not in (None, self.checksums.fingerprint):
            raise DataChangedError("The data have changed since they were first read.")
        self._unsaved, self.has_read = (name, SavedRead(results, self.checksums)), True
        return results


_VERIFYING = "verify", "comparing the data with the checkpoint"


@dataclass(frozen=True)
class SLocation:
    """Where one run of the gradient solver keeps S."""

    parent: str
    name: str
    spare_states: int = 0
    """How many states before the latest must stay usable."""

    def place(self, model: int, name: str = "") -> str:
        """A model's folder on this s_location, or on that of another run."""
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
    def s_location(self) -> Iterator[SLocation]:
        """Room for the gradient solver's S, until the block ends."""
        remote = self.work_dir is not None and is_url(self.work_dir)
        folder = RemoteFolder(self.work_dir or "") if remote else work_folder(self.work_dir)
        try:
            yield SLocation(folder.name, "S")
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
        files = CheckpointFiles(folder, settle_header(folder, ours), STORED)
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
    files: CheckpointFiles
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
        self._reader = self._reader_of(prepared, staged.data)
        return prepared, self._reader

    def _reader_of(self, prepared: Prepared, data: Data) -> RememberingReader:
        remembering = partial(RememberingReader, self.files, prepared.checksums.fingerprint)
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
        # The data were chunked anew, so only the sum of the checksums can be compared.
        reader = self._reader_of(prepared, data)
        reader.checksums = None
        reader.scan([], *_VERIFYING)
        assert reader.checksums is not None
        self._verified = True
        return replace(prepared, checksums=reader.checksums)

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


def _iterations(runs: list[Run]) -> int:
    return max(len(run.state.losses) for run in runs)
