"""Lazy imports can resolve early: a dataclass, for one, evaluates its field annotations."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "srrl_app"


def find_lazy_names_in_fields(source):
    tree = ast.parse(source)
    lazy_imports = [node for node in tree.body if getattr(node, "is_lazy", False)]
    lazy_names = {alias.asname or alias.name for node in lazy_imports for alias in node.names}
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    fields = [node for parent in classes for node in parent.body if isinstance(node, ast.AnnAssign)]
    nodes = [node for field in fields for node in ast.walk(field)]
    return lazy_names & {node.id for node in nodes if isinstance(node, ast.Name)}


def test_no_class_field_uses_a_lazily_imported_name():
    assert find_lazy_names_in_fields("lazy from a import B\nclass C:\n    d: list[B]") == {"B"}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        assert not find_lazy_names_in_fields(path.read_bytes()), path


def test_resolving_the_openvino_import_does_not_start_telemetry():
    """doctest and debuggers resolve a module's lazy imports without calling its functions."""
    program = "import sys, srrl_app.model.runtime as runtime; runtime.openvino; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "openvino" in modules
    assert "openvino_telemetry" not in modules
