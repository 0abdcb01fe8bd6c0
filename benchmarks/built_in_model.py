"""make model: trains the built-in model on the open set, and writes it into the package."""

import argparse
import logging
from pathlib import Path

from pipeline.cache.folder import Cache
from pipeline.commands.outputs import MODEL, check_outputs
from pipeline.errors import log
from pipeline.execution.runner import Resources
from pipeline.heads.model import BUILT_IN
from pipeline.protocol.pairs import TRAIN, VAL
from pipeline.protocol.splits import Protocol
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.pairs import describe
from pipeline.stages.train import train

EPOCHS = 100


def main() -> None:
    parser = argparse.ArgumentParser("make model DATA=...", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("cache"), help="it works in the folder built-in of this")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--out", type=Path, default=BUILT_IN)
    given = parser.parse_args()
    check_outputs([(given.out, MODEL)])
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)

    cache, resources = Cache(given.cache / "built-in"), Resources(given.weights)
    extract(given.data, cache, resources, "fast")
    pairs = match(cache, resources, MatchOptions(Protocol()))
    pairs["split"][pairs["split"] != VAL] = TRAIN  # it learns from all but its validation vehicles
    with cache.writing():
        cache.save_run(cache.run().networks, pairs, MatchOptions(), describe(pairs))
    train(cache, "patches", {}, given.epochs, given.out)
    log.info("Wrote %s.", given.out)


if __name__ == "__main__":
    main()
