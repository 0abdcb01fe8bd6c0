"""Kills extract, match and train at random moments, resumes, and compares with an undisturbed run."""

import hashlib
import random
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.timing import machine, show, timed
from pipeline.cache.check import check
from pipeline.cache.contents import store_folders
from pipeline.cache.folder import Cache
from pipeline.datasets.synthetic import draw_sample
from pipeline.stages.results import saved_results
from pipeline.storage.store import Store, as_strings

KILLS = 50
# The command line, with small shards and frequent checkpoints, so that many kills land in a write.
NERVOUS = """
import sys
from pipeline.commands import main
from pipeline.execution import runner
runner.LARGEST_SHARD = 4
if sys.argv[1] == "train":
    from pipeline.heads import training
    training.CHECKPOINT_SECONDS = 0.2
main()
"""


def contents(root: Path) -> dict[str, str]:
    """A hash of each column of each store, whichever shards its entries are in."""
    found = {}
    for folder in store_folders(root):
        store = Store(folder, thorough=True)
        keys = np.concatenate([shard.keys for shard in store.shards.values()])
        rows = store.rows(keys := keys[np.unique(as_strings(keys), return_index=True)[1]])
        for column in rows.columns:
            data = keys.tobytes() + rows.read(column, np.arange(len(keys))).tobytes()
            found[f"{folder.name}/{column}"] = hashlib.sha256(data).hexdigest()
    return found


def _shards(root: Path) -> set[Path]:
    return {*root.glob("features/*/*.h5"), *root.glob("pairs/*/*.zarr")}


def kill_and_resume(data: Path, folder: Path, weights: Path, kills: int, seed: int, epochs: int) -> Counter[str]:
    """Counts the kills that hit a running stage. Raises if any entry or score is wrong or lost."""
    stages = [
        ["extract", str(data), "--preset", "dense", "--weights", str(weights)],
        ["match", "--folds", "2"],
        ["train", "--head", "drnet-lg32", "--option", "m=1", "--option", "k=8", "--epochs", str(epochs)],
    ]
    clean, hurt, rng, hits = folder / "clean", folder / "hurt", random.Random(seed), Counter[str]()

    def start(stage: list[str], cache: Path) -> subprocess.Popen:
        command = [sys.executable, "-c", NERVOUS, *stage, "--cache", str(cache)]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def finish(stage: list[str], cache: Path) -> None:
        process = start(stage, cache)
        errors = process.communicate()[1]
        assert process.returncode == 0, errors

    seconds = [timed(lambda stage=stage: finish(stage, clean)) for stage in stages]  # type: ignore[misc]
    while hits.total() < kills:
        shutil.rmtree(hurt, ignore_errors=True)
        for stage, whole in zip(stages, seconds):
            kept: set[Path] = set()
            for _ in range(min(2, -(-kills // len(stages)), kills - hits.total())):
                process, how = start(stage, hurt), rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])
                with suppress(subprocess.TimeoutExpired):
                    process.wait(rng.uniform(0.15, 0.85) * whole)
                process.send_signal(how)
                process.communicate()
                hits[f"{how.name} in {stage[0]}"] += process.returncode != 0
                kept |= _shards(hurt)
            finish(stage, hurt)
            assert kept <= _shards(hurt), "a finished shard was lost"
        check(Cache(hurt))
        assert contents(hurt) == contents(clean), "an entry differs"
        ours, theirs = (saved_results(Cache(cache).run())[0].log_odds for cache in (hurt, clean))
        assert np.array_equal(ours, theirs), "the scores differ"
    return hits


def run(data: Path, folder: Path, weights: Path, turns: int) -> None:
    draw_sample(folder / "sample", 60)
    hits = kill_and_resume(folder / "sample", folder, weights, KILLS, seed=0, epochs=25)
    show(f"After these, on {machine()}, every entry and score was as if undisturbed", ["Signal", "Times"], hits.items())
