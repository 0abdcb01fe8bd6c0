"""python -m benchmarks: see docs/speed.md and docs/results.md for what each part measures."""

import argparse
import importlib
import shutil
import tempfile
from pathlib import Path

SPEED = ("stages", "answers", "rivals", "commands", "crops", "day", "dictionary", "scale", "kills")
ACCURACY = ("accuracy", "patches", "link", "table1")
PARTS = (*SPEED, *ACCURACY)
ON_REAL_WEIGHTS = (*ACCURACY, "rivals", "commands", "day", "dictionary")  # the others may fill in with random ones


def main() -> None:
    parser = argparse.ArgumentParser("make bench ARGS=...", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, stages")
    parser.add_argument("--data", type=Path, help="a data set; by default, the synthetic sample")
    parser.add_argument("--weights", type=Path, help="a folder of weights; what it lacks is random, from a seed")
    parser.add_argument("--turns", type=int, default=5)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    if not given.data and (real := set(given.parts) & {*ACCURACY, "rivals"}):
        parser.error(f"{', '.join(sorted(real))} needs real crops: give DATA")

    from benchmarks.seeded import save_weights
    from pipeline.datasets.synthetic import draw_sample

    with tempfile.TemporaryDirectory(prefix="sameview-bench-") as name:
        folder = Path(name)
        if given.weights:
            shutil.copytree(given.weights, folder / "weights")
        save_weights(folder / "weights")
        if not given.data:
            draw_sample(folder / "sample", 400)
        for part in given.parts or ["stages"]:
            weights = given.weights if part in ON_REAL_WEIGHTS else folder / "weights"
            (folder / part).mkdir()
            run = importlib.import_module(f"benchmarks.{part}").run
            run(
                (given.data or folder / "sample").absolute(), folder / part, weights and weights.absolute(), given.turns
            )


if __name__ == "__main__":
    main()
