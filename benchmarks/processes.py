"""Run a command, and measure its wall time, its peak resident memory and what it read (Linux)."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent

# Linux starts a child's peak memory at its parent's. The parent is therefore this bare
# interpreter, of about 10 MB, and never the benchmark with its data.
LAUNCHER = """
import json, os, sys, time
out, cores, *command = sys.argv[1:]
if int(cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
seconds = time.perf_counter() - start
with open("/proc/self/io") as counters, open(out, "w") as file:
    read, busy = int(counters.readline().split()[1]), usage.ru_utime + usage.ru_stime
    json.dump([seconds, busy, usage.ru_maxrss * 1024, read], file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Usage:
    """``bytes_read`` counts read calls, whether the disk or the page cache served them."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    bytes_read: int
    stdout: str

    @property
    def peak_mib(self) -> float:
        return self.peak_bytes / 2**20


def environment() -> dict[str, str]:
    """Ours, with Python's bytecode cache on, as users have it: without it imports take longer."""
    return {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}


def measure(
    command: Sequence[object], env: Mapping[str, str] | None = None, cores: int = 0
) -> Usage:
    """Run a command in the checkout, pinned to ``cores`` cores if given. A failure raises."""
    words = [str(word) for word in command]
    with tempfile.NamedTemporaryFile("r") as out:
        done = subprocess.run(
            [sys.executable, "-S", "-c", LAUNCHER, out.name, str(cores), *words],
            env={**environment(), **(env or {})},
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(words)} ended with {done.returncode}:\n{done.stderr}")
        seconds, cpu_seconds, peak_bytes, bytes_read = json.load(out)
    return Usage(seconds, cpu_seconds, peak_bytes, bytes_read, done.stdout)
