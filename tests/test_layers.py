"""docs/architecture.md lists the packages in the order in which they may import one another."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
LEAVES = ["errors", "results", "fingerprint", "processor", "registry"]


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_package_imports_only_those_listed_before_it():
    listed = re.findall(r"^\| `study/(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    order = [*LEAVES, *listed]
    backwards = [
        (str(path.relative_to(ROOT)), name)
        for path in ROOT.glob("study/*/**/*.py")
        for name in imported(path)
        if name.startswith("study.")
        and order.index(name.split(".")[1]) > order.index(path.relative_to(ROOT).parts[1])
    ]
    assert not backwards


def test_the_analysis_imports_neither_the_study_nor_torch():
    roots = {name.split(".")[0] for path in ROOT.glob("analysis/**/*.py") for name in imported(path)}
    assert "numpy" in roots and not roots & {"study", "torch"}
