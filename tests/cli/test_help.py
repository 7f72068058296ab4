"""A long help starts with an example that works, and lists every option once."""

import re
import shlex

import click
import pytest

from fairaa_dask.cli import main
from fairaa_dask.cli.help import Sectioned

LONG = [name for name, each in main.commands.items() if isinstance(each, Sectioned)]


@pytest.mark.parametrize("name", LONG)
def test_examples_parse_and_every_option_is_listed_once(command, name):
    top, _, options = command(f"{name} --help").stdout.partition("Common options:")
    examples = re.findall(f"^  fairaa {name} (.*)", top, re.M)
    assert examples
    for example in examples:
        main.commands[name].make_context(name, shlex.split(example))
    listed = re.findall(r"^  (-[\w-]+)", options, re.M)
    params = main.commands[name].params
    flags = [min(each.opts, key=len) for each in params if isinstance(each, click.Option)]
    assert sorted(listed) == sorted(flags)


def test_the_common_options_of_fit_are_few(command):
    common = command("fit --help").stdout.partition("Common options:")[2].partition("\n\n")[0]
    assert {"-k", "--out", "--sensitive"} <= set(
        listed := re.findall(r"^  (-[\w-]+)", common, re.M)
    )
    assert len(listed) <= 12
