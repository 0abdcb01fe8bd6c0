import os

import numpy as np
import pytest
import torch

from pipeline.execution import compiled
from pipeline.networks.notes import home
from pipeline.networks.table import NETWORKS
from pipeline.networks.weights import network
from tests.toys import colours, mean_colour

IMAGE = np.zeros((1, 8, 8, 3), "u1")


@pytest.fixture
def graph(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def of(name, function=mean_colour, example=(IMAGE,)):
        monkeypatch.setitem(NETWORKS, name, colours(name, function=function))
        return compiled.graph_of(network(name, None), None, example)

    return of


def test_a_failed_export_prints_nothing_of_its_own(graph, capfd):
    def unexportable(rgb):
        os.write(1, b"another thread's row\n")
        return torch.fft.fft(rgb.float()).real

    with pytest.raises(RuntimeError, match="fft"):
        graph("odd", unexportable)
    os.write(1, b"next\n")
    assert capfd.readouterr().out == "another thread's row\nnext\n"


def test_an_unused_input_does_not_shift_the_others(graph):
    inputs = [np.full((1, 2), value, "f4") for value in (1, 10, 100)]
    run = compiled.Compiled(graph("last_two", lambda a, b, c: c - b, inputs), 1)
    assert run(*inputs)[0].tolist() == [[90, 90]]


def test_the_graph_unused_the_longest_makes_room(graph, monkeypatch):
    monkeypatch.setattr(compiled, "MOST_BYTES", 2.5 * len(graph("a")))
    graph("b")
    for age, path in enumerate(sorted(home().glob("*.onnx"))):
        os.utime(path, (age, age))
    graph("a")
    graph("c")
    assert sorted(path.name[0] for path in home().glob("*.onnx")) == ["a", "c"]
