"""A real S3 server on loopback, which can be told to fail."""

import logging
import os
import threading
import uuid
from contextlib import contextmanager

import pytest
from zarr.core.sync import sync

KEY, SECRET = "dummy-access-key-id", "dummy-secret-that-must-stay-here"

FAILURE = "Scripted failure"
_ERROR = "<Error><Code>{}</Code><Message>{}</Message></Error>"


class S3:
    """`fails(method, path)` is asked about each request, and `code` names the failure."""

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        self.fails, self.failures = None, 0
        self.code = "InternalError"
        self._moto, self._lock = create_backend_app("s3"), threading.Lock()
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server.port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
        }

    def _answer(self, request, start_response):
        with self._lock:  # moto is not made for writers that race
            if not (self.fails and self.fails(request["REQUEST_METHOD"], request["PATH_INFO"])):
                return list(self._moto(request, start_response))
            self.failures += 1
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        status = "500 Internal Server Error" if self.code == "InternalError" else "503 Unavailable"
        start_response(status, [("Content-Type", "application/xml")])
        body = _ERROR.format(self.code, FAILURE).encode()
        return [body] * (request["REQUEST_METHOD"] != "HEAD")

    @property
    def fs(self):
        import s3fs

        return s3fs.S3FileSystem(use_listings_cache=False)

    def bucket(self):
        name = uuid.uuid4().hex
        self.fs.mkdir(name)
        return f"s3://{name}"


def forget_clients():
    """Empty s3fs's cache. Zarr never closes the sessions of URLs that a test opens with it."""
    from s3fs import S3FileSystem

    for fs in list(S3FileSystem._cache.values()):
        if fs.asynchronous and fs._s3:
            sync(fs._s3.close())
    S3FileSystem.clear_instance_cache()


@contextmanager
def serving():
    """Start a server, and point this process and its children at it."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = S3()
    thread = threading.Thread(target=s3.server.serve_forever, daemon=True)
    thread.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in s3.environment.items():
            patch.setenv(name, value)
        forget_clients()
        try:
            yield s3
        finally:
            forget_clients()
            s3.server.shutdown()
