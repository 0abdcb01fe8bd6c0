"""Patches: a learned descriptor for each patch of a crop, and a learned judge of how two crops agree once aligned."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pipeline.errors import SameviewError
from pipeline.execution.runner import Resources, map_batches
from pipeline.execution.runtime import Engine
from pipeline.heads.base import Explanation, Flaw, Head, Job, Pairs
from pipeline.heads.model import BUILT_IN, Model
from pipeline.networks import weights
from pipeline.networks.entry import GRID, Arrays, Module
from pipeline.networks.features import Read, cells
from pipeline.networks.locating import locate
from pipeline.networks.presets import Network
from pipeline.networks.table import NETWORKS
from pipeline.networks.table.patches import JUDGED

EPOCHS, MOST_STEPS = 60, 3000  # by default
TUNING_EPOCHS, TUNING_PACE = 20, 0.25  # when it starts from a model
LEAST_VEHICLE = 0.3  # its probability. To turn a real vehicle away is worse than to judge a road
DARK = 30  # of 255
COUNTS = 0.05  # the least share of the top overlap at which a patch is on the vehicle
FITS = 0.03  # the most squared distance of a match from the affine map
AGREES = 0.7  # a patch's agreement, above which it shows no disagreement at all


def _halved(arrays: Arrays) -> Arrays:
    return {name: array.astype("f2") for name, array in arrays.items()}


class Patches(Head):
    @dataclass(frozen=True)
    class Options:
        start: str = ""  # "built-in", or a model file of this head. By default, ImageNet's trunk alone

    log_odds = True
    reads_images = True
    takes_epochs = True
    pairs_at_once = 2048  # `score` shares them among the cores, and each reads a batch at a time

    def _start(self) -> "Patches":
        model = Model.load(BUILT_IN if self.options.start.lower() == "built-in" else Path(self.options.start))
        if not isinstance(model.head, Patches):
            raise SameviewError(f"{self.options.start} is a {model.name} model. Start from built-in or a patches one.")
        self.inherited = model.learned_from
        return model.head

    def _modules(self, job: Job) -> tuple[Module, Module, dict]:
        """The encoder and the judge to train, and the encoder's pretrained tensors."""
        import torch

        from pipeline.networks import loading

        torch.manual_seed(job.seed)
        encoder, pretrained = loading.untrained(NETWORKS["patches"], locate("patches", job.weights), {})
        judge = NETWORKS["patch_judge"].build({})
        if self.options.start:
            start = self._start()
            assert start.encoder
            encoder.load_state_dict(weights.build(start.encoder, job.weights).state_dict())
            judge.load_state_dict(weights.build(start._judge, None).state_dict())
        return encoder, judge, pretrained

    def fit(self, train: Pairs, val: Pairs, job: Job) -> None:
        from pipeline.heads.patches.examples import Examples
        from pipeline.heads.patches.learning import learn
        from pipeline.heads.training import enough_memory
        from pipeline.networks.loading import learned_arrays

        assert job.read_image
        examples = Examples(train, job.read_image)
        encoder, judge, pretrained = self._modules(job)
        epochs, pace = (TUNING_EPOCHS, TUNING_PACE) if self.options.start else (EPOCHS, 1.0)
        epochs = job.epochs or min(epochs, math.ceil(MOST_STEPS / examples.steps))
        with enough_memory(self.device):
            encoder, judge = encoder.to(self.device), judge.to(self.device)
        learn(encoder, judge, examples, epochs, pace, job)
        self.encoder = weights.network("patches", job.weights, arrays=_halved(learned_arrays(encoder, pretrained)))
        self.arrays = _halved(learned_arrays(judge, {}))

    @cached_property
    def _judge(self) -> Network:
        assert self.encoder
        return weights.network("patch_judge", None, arrays=self.arrays, reads=self.encoder.key)

    def _judged(self, engine: Engine, pairs: Pairs) -> list[np.ndarray]:
        return engine.run(self._judge, *map(pairs.image, JUDGED))

    def score(self, pairs: Pairs) -> np.ndarray:
        def judge(engine: Engine, batch: np.ndarray) -> Arrays:
            return {"log_odds": self._judged(engine, pairs[batch])[0]}

        return map_batches(Resources(None, self.device), self._judge, len(pairs), judge)["log_odds"]

    def flaws(self, features: Read, images: np.ndarray) -> np.ndarray:
        vehicle, too_poor, no_vehicle = np.moveaxis(features("shows", images), -1, 0)
        dark = features("thumbnail", images).mean((-3, -2, -1)) < DARK  # which the framer cannot see, once exposed
        flaw = np.where(dark | (too_poor > no_vehicle), Flaw.TOO_POOR, Flaw.NO_VEHICLE)
        return np.where(vehicle > LEAST_VEHICLE, Flaw.NONE, flaw)

    def appearance(self, features: Read, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return features("patches", images), features("weights", images).astype("f4")

    def explain(self, pair: Pairs) -> Explanation:
        outputs = self._judged(Engine(None, self.device), pair)
        _, agreement, overlap, partners, misfit = (output[0] for output in outputs)
        on_vehicle = overlap > COUNTS * overlap.max()
        disagreement = (1 - agreement / AGREES).clip(0, 1) * on_vehicle

        patches = pair.image("patches")[0]
        mutual = partners[1, partners[0]] == np.arange(GRID * GRID)
        strength = (patches[0] * patches[1, partners[0]]).sum(1)
        best_first = np.argsort(-strength, kind="stable")
        matched = best_first[(mutual & on_vehicle[0])[best_first]]
        boxes = pair.image("box")[0].astype("f4")
        in_boxes = (cells(GRID)[[matched, partners[0, matched]]] + 1) / 2
        matches = boxes[:, :1] + in_boxes * (boxes[:, 1:] - boxes[:, :1])
        return Explanation(matches, misfit[0, matched] < FITS, disagreement.reshape(2, GRID, GRID), boxes)
