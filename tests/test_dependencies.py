"""The declared dependencies against the imports, the lock file and the installer."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts.install_packages import read_pip_settings
from srrl_app.extras import MODULES_BY_EXTRA

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def parse_names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def read_pins(file_name):
    lines = (ROOT / file_name).read_text().splitlines()
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    return {requirement.name: requirement.specifier for requirement in requirements}


def find_imported_modules():
    names = set()
    for path in (ROOT / "srrl_app").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names.add(node.module)
    return {name.partition(".")[0] for name in names} - {"srrl_app", *sys.stdlib_module_names}


def test_dependencies_are_the_imported_packages_outside_the_extras():
    modules = find_imported_modules().difference(*MODULES_BY_EXTRA.values())
    distributions = packages_distributions()
    imported = parse_names(name for module in modules for name in distributions[module])
    assert parse_names(PROJECT["dependencies"]) == imported


def test_require_extra_checks_every_package_of_each_extra():
    extras = PROJECT["optional-dependencies"]
    declared = {extra: parse_names(requirements) for extra, requirements in extras.items()}
    assert declared == {extra: set(modules) for extra, modules in MODULES_BY_EXTRA.items()}


def test_requirements_file_is_the_lock_file_without_the_extras():
    requirements = read_pins("requirements.txt")
    assert requirements.items() <= read_pins("constraints.txt").items()
    assert parse_names(PROJECT["dependencies"]) <= requirements.keys()
    assert not requirements.keys() & {"torch", "monai", "onnx", "distributed", "pyjpegls"}


@pytest.mark.parametrize("override", [None, "http://127.0.0.1:1/from-variable"])
def test_installer_passes_pips_mirror_to_uv(override, tmp_path, monkeypatch):
    configured_url = "http://127.0.0.1:1/from-file"
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {configured_url}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("PIP_INDEX_URL", raising=False)
    if override:
        monkeypatch.setenv("PIP_INDEX_URL", override)
    assert read_pip_settings()["UV_DEFAULT_INDEX"] == (override or configured_url)
