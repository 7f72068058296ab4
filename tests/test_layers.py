"""The package's structure: imports point down the layers, in no circle, and to public names."""

import ast
import functools
import graphlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import fairaa_dask

ROOT = Path(fairaa_dask.__file__).parent
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"report"},
    {"plot", "loading", "datasets"},
    {"evaluation", "interpretation"},
    {"estimators"},
    {"fit"},
    {"mixers"},
    {"solvers", "classifiers"},
    {"passes", "gradients"},
    {"execution", "records"},
    {"inputs"},
    {"storage"},
    {"numerics"},
    {"errors", "limits", "settings", "progress", "notebooks", "deferred"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
TREES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(path.read_text(encoding="utf-8"))
    )
    for path in sorted(ROOT.rglob("*.py"))
}


def package_of(module):
    return [*module.split("."), "__init__"][1]


@functools.cache
def nodes_of(tree):
    return list(ast.walk(tree))


def imports(node, function=""):
    """Each imported name, with the function that imports it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from ((alias.name, function) for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            assert child.level == 0, "imports are absolute"
            yield from ((f"{child.module}.{alias.name}", function) for alias in child.names)
        elif not isinstance(child, ast.expr):
            yield from imports(
                child, child.name if isinstance(child, ast.FunctionDef) else function
            )


@functools.cache
def own_imports(module):
    """The package's modules that `module` imports, less the report in an HTML display."""
    return {
        name if name in TREES else name.rpartition(".")[0]
        for name, function in imports(TREES[module])
        if name.startswith("fairaa_dask.") and not name.endswith("__version__")
        if not (name.startswith("fairaa_dask.report.") and "html" in function)
    }


def private_names(tree):
    """The names with a leading underscore that a module defines or assigns."""
    for node in nodes_of(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            name = node.name
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            name = node.id if isinstance(node, ast.Name) else node.attr
        else:
            continue
        if re.fullmatch(r"_[a-zA-Z]\w*[^_]", name):
            yield name


def test_no_import_points_up():
    upward = [
        (module, target)
        for module in TREES
        for target in own_imports(module)
        if package_of(target) != package_of(module)
        if DEPTH[package_of(target)] <= DEPTH[package_of(module)]
        if not (DEPTH[package_of(module)] == DEPTH["errors"] == DEPTH[package_of(target)])
    ]
    assert not upward


def test_the_mathematics_needs_no_dask_and_graphs_have_one_home():
    for module, tree in TREES.items():
        names = {name for name, _ in imports(tree)}
        if package_of(module) == "numerics":
            heavy = r"(dask|distributed|zarr|xarray|fsspec|fairaa_dask\.(settings|progress))\b"
            assert not [name for name in names if re.match(heavy, name)], module
        if any(name.startswith("dask.task_spec") for name in names):
            assert package_of(module) == "execution"


def run_by(module):
    """What importing `module` runs first: its imports, and the other packages that hold them."""
    parts = [target.split(".") for target in own_imports(module)]
    packages = {".".join(each[:end]) for each in parts for end in range(1, len(each))}
    return own_imports(module) | {x for x in packages if not f"{module}.".startswith(f"{x}.")}


def test_no_modules_import_each_other_in_a_circle():
    order = graphlib.TopologicalSorter({module: run_by(module) for module in TREES})
    assert len(list(order.static_order())) == len(TREES)


def test_no_package_reaches_into_anothers_private_names():
    homes = {}
    for module, tree in TREES.items():
        for name in private_names(tree):
            homes.setdefault(name, set()).add(package_of(module))
    reached = [
        (module, node.attr)
        for module, tree in TREES.items()
        for node in nodes_of(tree)
        if isinstance(node, ast.Attribute) and node.attr in homes
        if package_of(module) not in homes[node.attr]
    ]
    imported = [
        (module, name)
        for module, tree in TREES.items()
        for name, _ in imports(tree)
        if re.fullmatch(r"fairaa_dask\..*\._[a-zA-Z]\w*", name)
    ]
    in_templates = [
        path.name for path in ROOT.rglob("*.html") if re.search(r"\w\._\w", path.read_text("utf-8"))
    ]
    assert not [*reached, *imported, *in_templates]


def test_no_layer_below_the_command_names_a_flag():
    texts = {path.name: path.read_text("utf-8") for path in ROOT.rglob("*.html")}
    for module, tree in TREES.items():
        if package_of(module) != "cli":
            constants = (node.value for node in nodes_of(tree) if isinstance(node, ast.Constant))
            texts[module] = "\n".join(text for text in constants if isinstance(text, str))
    named = [
        (place, line)
        for place, text in texts.items()
        for line in text.splitlines()
        if re.search(r"(?<![\w(-])--[a-z]|(?<!var)\(--[a-z]", line) and "plink2" not in line
    ]
    assert not named


def test_no_class_name_is_defined_twice():
    nodes = (node for tree in TREES.values() for node in nodes_of(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in counts.items() if count > 1]


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in ROOT.rglob("*.py") if path.stem != "__init__")
    assert max(counts.values()) <= 15, counts.most_common(1)


@pytest.mark.parametrize(
    "name",
    [
        *("AA", "FairAA", "KernelAA", "FairKernelAA", "audit", "load", "sweep"),
        *("estimators.base.Archetypes", "evaluation.table.Sweep", "datasets.write_athletes"),
        *("report.write_report", "plot.simplex", "gradients.objective", "errors.InputError"),
        "cli.main",
    ],
)
def test_a_released_name_keeps_its_path(name):
    module, _, attribute = f"fairaa_dask.{name}".rpartition(".")
    assert callable(getattr(__import__(module, fromlist=[attribute]), attribute))


def test_a_small_plain_fit_imports_only_what_it_uses(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{i % 7}.5,{i % 11}.5\n" for i in range(60)))
    command = ["fit", tmp_path / "t.csv", "-k", "3", "--out", tmp_path / "r.zarr"]
    command = [sys.executable, "-X", "importtime", "-m", "fairaa_dask", *command]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in listing.splitlines()}
    assert "numba" in loaded
    unused = "distributed dask.dataframe matplotlib sklearn scipy.io scipy.optimize scipy.stats"
    unused += " xarray h5py"
    assert not {x for x in unused.split() for name in loaded if f"{name}.".startswith(f"{x}.")}


def test_help_does_not_import_the_scientific_stack():
    code = "import sys, fairaa_dask.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "dask", "zarr", "pandas", "numba"} & set(loaded.stdout.split())
