import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.test_layers import ROOT, SOURCES, imported

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = {canonicalize_name(each.name): each for each in map(Requirement, PROJECT["dependencies"])}


def test_every_package_that_the_source_imports_is_declared_with_a_lower_bound():
    modules = {name.partition(".")[0] for path in SOURCES for name in imported(path)}
    modules -= {*sys.stdlib_module_names, "study", "analysis", "pytest"}  # `make gpu-check` runs tests
    owners = packages_distributions()
    undeclared = {
        module
        for module in modules
        if not REQUIRED.keys() & map(canonicalize_name, owners.get(module, [module]))
    }
    assert not undeclared and "scikit-learn" not in REQUIRED
    assert all(re.search("[>=]=", str(each.specifier)) for each in REQUIRED.values())


@pytest.mark.parametrize(
    ("system", "machine", "wanted"),
    [("linux", "aarch64", False), ("linux", "x86_64", True), ("darwin", "arm64", True)],
)
def test_sparse_dot_topn_is_asked_for_only_where_it_has_a_wheel(system, machine, wanted):
    assert (
        REQUIRED["sparse-dot-topn"].marker.evaluate({"sys_platform": system, "platform_machine": machine})
        == wanted
    )


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_make_refuses_an_old_python_before_it_makes_an_environment():
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, name)
    Path("sitecustomize.py").write_text("import sys; sys.version_info = (3, 9, 6)")
    command = ["make", "install", f"PYTHON={sys.executable}"]
    made = subprocess.run(command, env=os.environ | {"PYTHONPATH": "."}, capture_output=True, text=True)
    assert made.returncode and "3.11" in made.stderr and "is 3.9" in made.stderr
    assert not Path(".venv").exists()
