from tests.execution.conftest import reference, s3, s3_server  # noqa: F401
