import re
import subprocess
import sys

import pytest
import yaml

import fairaa_dask
from fairaa_dask import gradients, plot
from fairaa_dask.cli import main
from tests.docs.examples import ROOT


def test_the_reference_names_all_that_is_public():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert set(fairaa_dask.__all__) <= set(re.findall(r"^::: fairaa_dask\.(\w+)$", page, re.M))
    assert set(main.commands) == set(re.findall(r"`fairaa (\w+)`", page))


def test_the_index_links_to_every_page():
    index = (ROOT / "docs" / "index.md").read_text(encoding="utf-8")
    docs = ROOT / "docs"
    pages = {page.relative_to(docs).as_posix() for page in docs.rglob("*.md")} - {"index.md"}
    assert pages <= set(re.findall(r"\]\(([\w/-]+\.md)", index))


def test_links_into_the_manual_lead_to_a_page_and_a_heading():
    kinds = "*.md", "notebooks/*.ipynb", "fairaa_dask/**/*.py", "benchmarks/**/*.py"
    broken = []
    for path in (path for kind in kinds for path in ROOT.glob(kind)):
        text = path.read_text(encoding="utf-8")
        for name, anchor in re.findall(r"(docs/[\w/-]+\.md)(?:#([\w-]+))?", text):
            if not (ROOT / name).exists() or anchor not in {"", *anchors(ROOT / name)}:
                broken.append((path.name, name, anchor))
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_the_citation_is_of_this_release():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))
    assert citation["version"] == fairaa_dask.__version__


@pytest.mark.slow
def test_the_site_builds_without_warnings_and_its_reference_is_whole(tmp_path):
    pytest.importorskip("mkdocs")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr

    page = (tmp_path / "reference" / "index.html").read_text(encoding="utf-8")
    words = set(re.findall(r"[\w-]+", re.sub(r"<[^>]+>", "", page)))
    options = [each for command in main.commands.values() for each in command.params]
    expected = {
        *fairaa_dask.FairKernelAA().get_params(),
        *plot.__all__,
        *gradients.__all__,
        *(name for each in options if not getattr(each, "hidden", True) for name in each.opts),
    }
    assert expected - words == set()
    assert page.count("Where temporary copies go. On a cluster") >= 4, "once for each estimator"
