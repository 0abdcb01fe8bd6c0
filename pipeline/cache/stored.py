"""Some images' entries in the stores of their networks."""

from dataclasses import dataclass

import numpy as np

from pipeline.networks.features import Features
from pipeline.networks.presets import Networks
from pipeline.storage.store import Rows


@dataclass(frozen=True)
class Stored:
    networks: Networks
    keys: np.ndarray  # (images, 16) bytes
    rows: list[Rows]  # for each of `networks.extractors`

    @property
    def features(self) -> Features:
        return Features(self.networks, *(rows.read for rows in self.rows))

    def take(self, images: np.ndarray) -> "Stored":
        return Stored(self.networks, self.keys[images], [rows.take(images) for rows in self.rows])

    def pair_keys(self, pairs: np.ndarray) -> np.ndarray:
        """(n, 40) bytes: both images' keys, each with its points' checksum. A pair's indices hold only for those."""
        checksums = self.rows[-1].crc(self.networks.points_column)
        checksum_bytes = checksums.astype("<u4")[:, None].view(np.uint8)
        halves = np.hstack([self.keys, checksum_bytes])
        return halves[pairs].reshape(len(pairs), -1)
