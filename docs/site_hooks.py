"""MkDocs hooks that bring deploy/, notebooks/ and the estimators' whole docstrings into the site.

Links are written to work in the checkout, where those folders lie beside docs/. In the site they
lie inside it, so links between the two lose a step.
"""

import inspect
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent
FOLDERS = ("deploy", "notebooks")
# By kind, so that keys and data left by a trial run are never published.
KINDS = ("*.md", "*.ipynb", "*.py", "*.sh", "*.yaml", "Dockerfile")


class ComposedDocstrings(griffe.Extension):
    """Gives mkdocstrings the estimators' docstrings as `help` shows them, with shared entries."""

    def on_class_instance(self, *, cls: griffe.Class, **_: object) -> None:
        if cls.module.path == "fairaa_dask.estimators.models" and cls.docstring:
            cls.docstring.value = inspect.getdoc(griffe.dynamic_import(cls.path))


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path in sorted(p for name in FOLDERS for kind in KINDS for p in (ROOT / name).rglob(kind)):
        uri = path.relative_to(ROOT).as_posix()
        if "/." not in uri:
            files.append(File(uri, str(ROOT), config.site_dir, config.use_directory_urls))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri.split("/")[0] in FOLDERS:
        return markdown.replace("../docs/", "../")
    for name in FOLDERS:
        markdown = markdown.replace(f"](../{name}/", f"]({name}/")
    return markdown
