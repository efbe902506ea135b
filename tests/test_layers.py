"""docs/architecture.md lists the packages in the order in which they may import one another."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [*ROOT.glob("study/**/*.py"), *ROOT.glob("analysis/**/*.py")]


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_package_imports_only_those_listed_before_it():
    table = re.findall(r"^\| (`study/.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    order = re.findall(r"study/(\w+)", " ".join(table))
    backwards = [
        (str(path.relative_to(ROOT)), name)
        for path in ROOT.glob("study/**/[!_]*.py")
        for name in imported(path)
        if name.startswith("study.")
        and order.index(name.split(".")[1]) > order.index(Path(path.relative_to(ROOT).parts[1]).stem)
    ]
    assert not backwards


def test_no_import_forms_a_cycle_even_inside_a_function():
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in SOURCES}
    graph = {
        module: {
            each for name in imported(path) for each in (name, name.rpartition(".")[0]) if each in modules
        }
        for module, path in modules.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)


def test_each_class_name_has_one_meaning():
    trees = (ast.parse(path.read_bytes()) for path in SOURCES)
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []


def test_the_analysis_imports_neither_the_study_nor_torch():
    roots = {name.split(".")[0] for path in ROOT.glob("analysis/**/*.py") for name in imported(path)}
    assert "numpy" in roots and not roots & {"study", "torch"}
