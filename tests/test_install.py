"""What `make install` asks of pip, which is a mock here."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from tests.helpers import ROOT

MOCK_PYTHON = """#!/bin/sh
case "$*" in
  *"pip show"*) exit 1 ;;
  *"pip config list"*) echo "$SETTINGS" ;;
  *--index-url*) echo "$*" >> asked; test -z "$OUT_OF_REACH" ;;
  *torch*) echo "$*" >> asked ;;
esac
"""


@pytest.mark.skipif(not shutil.which("make"), reason="make is absent")
@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ["pytorch"]),
        ({"OUT_OF_REACH": "1"}, ["pytorch", "usual"]),
        ({"CI": "true"}, ["usual"]),
        ({"NVIDIA": "/usr/bin/nvidia-smi"}, ["usual"]),
        ({"SETTINGS": "global.index-url='file:///mirror'"}, ["usual"]),
        ({"SETTINGS": ":env:.extra-index-url='file:///mirror'"}, ["usual"]),
    ],
)
def test_where_torch_comes_from(environment, expected):
    (python := Path(".venv/bin/python")).parent.mkdir(parents=True)
    python.write_text(MOCK_PYTHON)
    python.chmod(0o755)
    Path("pyproject.toml").touch()
    shutil.copy(ROOT / ".python-version", ".")
    environment = {"PATH": os.environ["PATH"], "NVIDIA": ""} | environment
    subprocess.run(["make", "-sf", ROOT / "Makefile", "install"], env=environment, check=True, capture_output=True)
    asked = Path("asked").read_text().splitlines()
    assert ["pytorch" if "download.pytorch.org/whl/cpu" in line else "usual" for line in asked] == expected
    assert all("torch==2.16.0" in line and "--quiet" not in line for line in asked)


def test_torch_is_bounded_to_the_release_that_is_tested():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    allowed = next(needed.specifier for needed in map(Requirement, declared) if needed.name == "torch")
    major, minor = map(int, torch.__version__.split(".")[:2])
    assert [f"{major}.{minor + step}" in allowed for step in (-1, 0, 1)] == [False, True, False]
