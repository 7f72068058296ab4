"""The command writes the options in a message as flags that can be pasted."""

import shlex

import click
import pytest

from fairaa_dask.cli import main
from fairaa_dask.cli.spelling import spelled
from fairaa_dask.errors import option
from fairaa_dask.records.audit import wrapped

ODD = ["a b", "it's", 'say "x"', "c,d", "$HOME", "-x", "`trim`", "back\\slash"]


@pytest.fixture(autouse=True)
def running():
    with click.Context(main) as root, click.Context(main.commands["fit"], root):
        yield


@pytest.mark.parametrize(
    ("message", "printed"),
    [
        ("Raise `max_iter`, or `tol`.", "Raise --max-iter, or --tol."),
        (
            "The groups' `missing='drop'` isn't `trim=0`",
            "The groups' --missing drop isn't --trim 0",
        ),
        ("`sheet='2024'` `archetypoids=True`", "--sheet 2024 --archetypoids"),
        ("`columns=['a b', 'c']`", "--columns 'a b,c'"),
        ("`bands={'age': [25, 60]}`", "--bands age=25,60"),
        ("`n_archetypes=3` `random_state` `sample_weight`", "-k 3 --seed --weights"),
        ("`sensitive_features=['a', 'b']`", "--sensitive a --sensitive b"),
        ("`na=-999` `fairness=inf` `sep='\\t'`", "--na=-999 --fairness inf --sep tab"),
        ("`na=COLUMN=CODE` `what='shuffled'`", "--na COLUMN=CODE --what shuffled"),
    ],
)
def test_options_become_flags(message, printed):
    assert spelled(message) == printed


@pytest.mark.parametrize(
    "text", ["Call `transform`, or `fairaa export`.", "No column '`trim`'.", "“a `log`”", "trim"]
)
def test_other_names_and_users_text_stay(text):
    assert spelled(text) == text


@pytest.mark.parametrize(
    ("name", "value", "parsed"),
    [
        ("columns", ODD, tuple(ODD)),
        ("na", ["-99,9", "n/a", "a b=?"], ("-99,9", "n/a", "a b=?")),
        ("ordinal", {"Q 1,a": ODD}, {"Q 1,a": ODD}),
        ("sensitive_kind", {"a, b": "groups"}, {"a, b": "groups"}),
        ("sample_dims", ODD, tuple(ODD)),
        *(("id", text, text) for text in ODD),
    ],
)
def test_pasted_advice_gives_the_value_back(name, value, parsed):
    words = shlex.split(spelled("\n".join(wrapped(" " * 70 + option(name, value)))))
    given = main.commands["fit"].make_context("fit", ["x", "-k3", "--out=y", *words]).params
    assert given[name.replace("dims", "dim")] == parsed
