"""python -m benchmarks: see docs/speed.md and docs/results.md for what each part measures."""

import argparse
import importlib
import shutil
import tempfile
from pathlib import Path

PARTS = ("stages", "commands", "dictionary", "scale", "kills", "accuracy", "crops", "table1")


def main() -> None:
    parser = argparse.ArgumentParser("make bench ARGS=...", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, stages")
    parser.add_argument("--data", type=Path, help="a data set; by default, the synthetic sample")
    parser.add_argument("--weights", type=Path, help="a folder of weights; what it lacks is random, from a seed")
    parser.add_argument("--turns", type=int, default=5)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    if "accuracy" in given.parts and not given.data:
        parser.error("accuracy needs real crops: give DATA")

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
            # Accuracy means nothing on random weights, so those parts take the user's or the hub's.
            weights = given.weights if part in ("accuracy", "dictionary", "commands") else folder / "weights"
            (folder / part).mkdir()
            run = importlib.import_module(f"benchmarks.{part}").run
            run(
                (given.data or folder / "sample").absolute(), folder / part, weights and weights.absolute(), given.turns
            )


if __name__ == "__main__":
    main()
