"""Ctrl-C stops a command even if it arrives while Python runs a finaliser."""

import signal
import time

import click
import pytest

from fairaa_dask.cli.stopping import stopping_on_signals


class Interrupted:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)


def test_an_interrupt_in_a_finaliser_stops_the_block():
    def work():
        Interrupted()
        for _ in range(1000):
            time.sleep(0.01)

    with pytest.raises(click.exceptions.Exit) as stopped, stopping_on_signals(""):
        work()
    assert stopped.value.exit_code == 128 + signal.SIGINT
