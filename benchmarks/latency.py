"""A default `fairaa fit` from S3 and to S3, with and without 50 ms added to each request.

The server is moto, on loopback. It holds the 1 GB store in memory, and shares this machine's cores
with the fit. If requests overlap, the delay adds little to the reads, which bandwidth then bounds.
The server counts the requests, and the time during which any of them was being delayed.
"""

import logging
import os
import re
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import s3fs
from moto.server import create_backend_app
from werkzeug.serving import make_server

from benchmarks.processes import measure
from benchmarks.reporting import Check, figure, parser, print_table, progress, report
from benchmarks.stores import MIXTURE, mixture_store

ROWS, SMALL_ROWS, DELAY = 4_000_000, 150_000, 0.05
OF_X = "GET of a chunk of X"
READ = re.compile(r" (?:checking the data|reading 1/.*|pass \d+|gathering .*|writing S): (\S+) s$")
LOGGING_FIT = (
    "import logging; from fairaa_dask.cli import main; import sys; "
    "log = logging.getLogger('fairaa_dask'); log.setLevel(logging.INFO); "
    "handler = logging.StreamHandler(sys.stdout); "
    "handler.setFormatter(logging.Formatter(' %(message)s')); log.addHandler(handler); main()"
)


class SlowS3:
    """An S3 server that waits for `delay` seconds before each answer, and notes the requests."""

    def __init__(self) -> None:
        self.delay, self.arrivals = 0.0, defaultdict[str, list[float]](list)
        self._moto, self._lock = create_backend_app("s3"), threading.Lock()

    def __call__(self, request: dict[str, Any], start_response: Any) -> Any:
        kind = kind_of(request["REQUEST_METHOD"], request["PATH_INFO"])
        self.arrivals[kind].append(time.perf_counter())
        time.sleep(self.delay)
        with self._lock:  # moto is not made for writers that race
            return list(self._moto(request, start_response))

    def delayed(self, kind: str) -> float:
        """The seconds during which any request of this kind was being delayed."""
        return self.delay + np.diff(sorted(self.arrivals[kind])).clip(max=self.delay).sum()


def kind_of(method: str, path: str) -> str:
    if method == "GET" and (chunk := re.match(r"/input/data\.zarr/(\w+)/c/", path)):
        return f"GET of a chunk of {chunk[1]}"
    if path.startswith("/input"):
        return "the input's metadata and listings"
    return f"{method} for the result"


@contextmanager
def serving() -> Iterator[SlowS3]:
    """Start the server, and point this process and its children at it alone."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, s3 := SlowS3(), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    others = {k: x for k, x in os.environ.items() if not k.startswith(("AWS_", "FSSPEC_"))}
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }
    try:
        with mock.patch.dict(os.environ, others | settings, clear=True):
            yield s3
    finally:
        server.shutdown()


def fit(s3: SlowS3, delay: float) -> tuple[float, float, float]:
    """The seconds of the command and of its reads of X, and its peak memory in MiB."""
    progress(f"fitting, with {1000 * delay:g} ms added")
    s3.delay = delay
    s3.arrivals.clear()
    options = ["-k", MIXTURE.k, "--sensitive", "group", "--seed", 0, "--quiet"]
    places = ["s3://input/data.zarr", "--out", f"s3://output/{1000 * delay:g}.zarr"]
    usage = measure([sys.executable, "-c", LOGGING_FIT, "fit", *places, *options])
    reads = (float(found[1]) for line in usage.stdout.splitlines() if (found := READ.search(line)))
    return usage.seconds, sum(reads), usage.peak_mib


def main(argv: Sequence[str] | None = None) -> int:
    args = parser(__doc__).parse_args(argv)
    store = mixture_store(args.dir, SMALL_ROWS if args.small else ROWS)
    with serving() as s3:
        fs = s3fs.S3FileSystem(skip_instance_cache=True)
        for bucket in ("input", "output"):
            fs.mkdir(bucket)
        fs.put(str(store), "input/data.zarr", recursive=True, batch_size=4)
        near, far = fit(s3, 0), fit(s3, DELAY)
    print_table(
        ("requests", "count", "their delays one by one", "as they overlapped"),
        [
            (kind, f"{len(x):,}", f"{figure(len(x) * DELAY)} s", f"{figure(s3.delayed(kind))} s")
            for kind, x in sorted(s3.arrivals.items())
        ],
    )
    print_table(
        ("delay", "the command", "its reads of X", "memory"),
        [
            (delay, f"{figure(seconds)} s", f"{figure(reads)} s", f"{peak:.0f} MiB")
            for delay, (seconds, reads, peak) in (("none", near), ("50 ms", far))
        ],
    )
    ratio, overlap = far[1] / near[1], len(s3.arrivals[OF_X]) * DELAY / s3.delayed(OF_X)
    work = "the reads with 50 ms for each request ÷ without"
    checks = [
        Check("chunks of X that wait at once", "at least 2", f"{overlap:.1f}", overlap >= 2, True),
        Check(work, "at most 1.25", f"{ratio:.2f}", ratio <= 1.25, True),
    ]
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
