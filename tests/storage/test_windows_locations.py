"""Windows' spellings of a path, tried with its rules for paths but not on Windows itself."""

from pathlib import PureWindowsPath

import pytest

from fairaa_dask.storage import locations


class WindowsPath(PureWindowsPath):
    def expanduser(self):
        return self

    def resolve(self):
        return WindowsPath(r"D:\work") / self


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (r"C:\data\a.zarr", "C:/data/a.zarr"),
        (r"data\a.zarr", "D:/work/data/a.zarr"),
        ("C://data/a.zarr", "C:/data/a.zarr"),
        ("file:///C:/data/a.zarr", "C:/data/a.zarr"),
        ("file://C:/data/a.zarr", "C:/data/a.zarr"),
        (r"\\server\share\a.zarr", "//server/share/a.zarr"),
        ("s3://bucket/a.zarr/", "s3://bucket/a.zarr"),
    ],
)
def test_every_spelling_resolves_to_parts_between_slashes(monkeypatch, given, expected):
    monkeypatch.setattr(locations, "Path", WindowsPath)
    assert locations.resolve(given) == expected
