import ast
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

LAYERS = [
    "commands",
    "stages",
    "inference",
    "reporting",
    "cache",
    "heads",
    "execution",
    "networks",
    "protocol",
    "datasets",
    "storage",
    "progress",
    "errors",
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[:-2])
def test_imports_run_one_way(layer):
    modules = {name for path in (ROOT / "pipeline" / layer).rglob("*.py") for name in imported(path)}
    ours = {name.split(".")[1] for name in modules if name.startswith("pipeline.")}
    assert ours
    assert ours <= set(LAYERS[LAYERS.index(layer) :])
    assert layer in ("heads", "execution", "networks") or "torch" not in {name.split(".")[0] for name in modules}


def test_telemetry_is_off_before_any_library_is_imported():
    code = "import os, sys, pipeline; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1 False\n"
