"""A real scheduler and two workers, on loopback."""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.kills import contents
from pipeline.cache.folder import Cache
from pipeline.execution import runner
from pipeline.inference import image_set
from pipeline.networks.presets import Networks
from pipeline.networks.table import NETWORKS
from pipeline.networks.weights import network
from tests.helpers import ok, picture, refused
from tests.toys import Function, colours

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def cluster(tmp_path):
    from distributed import Client

    processes, file = [], tmp_path / "scheduler.json"

    def start(*words):
        command = [sys.executable, "-m", "dask", *words, *LOOPBACK, "--scheduler-file", file]
        processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path.parent))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path / "worker")
        wait_for(lambda: file.exists() and file.read_text().strip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize("dies_in", ["features", "pairs"])
def test_a_cluster_equals_one_machine_when_a_worker_dies(dies_in, cluster, sample, weights, matched, monkeypatch):
    address, workers = cluster
    monkeypatch.setattr(runner, "LARGEST_SHARD", 4)

    def kill():
        wait_for(lambda: len(list(Path("cache", dies_in).glob("*/[!.]*"))) >= 4)
        workers[0].kill()
        return len(list(Path("cache", dies_in).glob("*/[!.]*")))

    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(kill)
        ok("extract", sample, "--preset", "dense", "--weights", weights, "--scheduler", address)
        ok("match", "--scheduler", address)
    assert killed.result() < 25  # of 30 shards, so it died in mid-run
    assert contents(Path("cache")) == contents(matched)
    ok("check")


def test_a_learned_network_reaches_the_workers_with_its_arrays(monkeypatch):
    from distributed import LocalCluster

    def build(options):
        module = Function(lambda rgb: (0 * rgb.float().mean((1, 2)) + module.offset,))
        module.offset = torch.nn.Parameter(torch.zeros(3))
        return module

    monkeypatch.setitem(NETWORKS, "colours", replace(colours(), build=build, learned=True))
    learned = Networks.only(network("colours", None, arrays={"offset": np.array([1, 2, 3], "f4")}))
    # Its worker is a thread, which sees this table, but gets its tasks over TCP as any other does.
    settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **settings) as local:
        resources = runner.Resources(scheduler=local.scheduler_address)
        images = image_set.through_cache(learned, [picture("a.png")], Cache(Path("cache")), resources)
    assert images.features("colour", np.array(0)).tolist() == [1, 2, 3]


def test_no_scheduler_at_the_address(cache, monkeypatch):
    monkeypatch.setattr(runner, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "No Dask scheduler answers" in refused("match", "--seed", 1, "--scheduler", address)
