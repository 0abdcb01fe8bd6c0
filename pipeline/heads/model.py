"""A trained head with all that it needs to answer: its networks' identities, and its calibration."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import SameviewError
from pipeline.heads import make_head
from pipeline.heads.base import Flaw, Head, Pairs
from pipeline.heads.calibration import LIMIT, Calibration
from pipeline.networks.entry import Arrays
from pipeline.networks.features import Read
from pipeline.networks.presets import LearnedNetwork, Network, Networks
from pipeline.storage.files import fingerprint
from pipeline.storage.model_file import arrays_of, read_model, write_model

BUILT_IN = Path(__file__).parent / "patches" / "built-in.safetensors"
FEWEST_POINTS = 4
LEAST_CONTRAST = 2.0  # grey levels of 255
UNDECIDED = 0.2  # the most log-odds, either way, of a pair that is too poor to tell


def _featureless(features: Read, images: np.ndarray) -> np.ndarray:
    """Images with nothing to compare. Two of them would look perfectly alike to any head."""
    pixels = features("thumbnail", images)[..., ::2, ::2, 1]
    contrast = pixels.std((-2, -1), dtype="f4")
    points = (features("scores", images) > 0).sum(-1)
    return (contrast < LEAST_CONTRAST) | (points < FEWEST_POINTS)


@dataclass
class Model:
    name: str
    head: Head
    networks: Networks
    calibration: Calibration
    learned_from: np.ndarray  # the first 8 bytes of each training and validation image's key, as uint64

    @property
    def needs(self) -> Networks:
        """The networks that an answer runs: the head's own encoder, or else those that it was trained on."""
        return Networks.only(self.head.encoder) if self.head.encoder else self.networks

    def flaws(self, features: Read, images: np.ndarray) -> np.ndarray:
        """A `Flaw` for each image, in the shape of `images`."""
        return np.where(_featureless(features, images), Flaw.FEATURELESS, self.head.flaws(features, images))

    def log_odds(self, pairs: Pairs) -> np.ndarray:
        def of_batch(batch: Pairs) -> np.ndarray:
            log_odds = self.calibration(self.head.score(batch))
            if np.isnan(log_odds).any():
                raise SameviewError(f"The head {self.name} gave a score that is not a number. Train it again.")
            flaw = self.flaws(batch.features, batch.images).max(1)
            # Both stay in their order, so that a search can still rank such crops.
            undecided = UNDECIDED * np.tanh(log_odds / 4)
            no_vehicle = (log_odds - 3 * LIMIT) / 4
            return np.choose(flaw, [log_odds, undecided, no_vehicle, -LIMIT])

        return pairs.map(of_batch, self.head.pairs_at_once) if len(pairs) else np.empty(0)

    @property
    def version(self) -> str:
        """A fingerprint of all that decides its answers."""
        about, arrays = self._contents()
        return fingerprint(about, *(arrays[name] for name in sorted(arrays) if not name.startswith("encoder.")))

    def save(self, path: Path) -> None:
        write_model(path, *self._contents())

    def _contents(self) -> tuple[dict[str, Any], Arrays]:
        about = {
            "head": self.name,
            "options": asdict(self.head.options),
            "networks": asdict(self.networks),
            "calibration": asdict(self.calibration),
        }
        arrays = {f"head.{name}": array for name, array in self.head.arrays.items()}
        if encoder := self.head.encoder:
            about["encoder"] = asdict(encoder)
            arrays |= {f"encoder.{name}": array for name, array in encoder.arrays.items()}
        return about, arrays | {"learned_from": self.learned_from}

    @classmethod
    def load(cls, path: Path) -> "Model":
        about, arrays = read_model(path)
        try:
            head, learned_from = make_head(about["head"], about["options"]), arrays.pop("learned_from")
            head.arrays = arrays_of("head", arrays)
            if "encoder" in about:
                head.encoder = LearnedNetwork(Network(**about["encoder"]), arrays_of("encoder", arrays))
            networks, calibration = Networks.parse(about["networks"]), Calibration(**about["calibration"])
            return cls(about["head"], head, networks, calibration, learned_from)
        except (KeyError, TypeError):
            raise SameviewError(f"{path} has settings that this release does not know. Upgrade sameview.") from None
