"""The folder that `crops` writes: one video's crops, their manifest, and how far the work has come."""

import io
import json
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from pipeline.datasets.best_crops import file_size
from pipeline.datasets.images import digest, image_files
from pipeline.datasets.sightings import MANIFEST, UNFINISHED
from pipeline.datasets.video import Keyframe
from pipeline.errors import SameviewError, log
from pipeline.storage.files import write_bytes

JPEG_QUALITY = 95


class Crop(NamedTuple):
    path: str  # within the folder
    track: int
    seconds: float
    size: int  # bytes


class CropFolder:
    """`job` stands for the video and the shots. A hidden file with that name claims the folder and keeps progress."""

    def __init__(self, root: Path, job: str) -> None:
        self.root, self.progress = root, root / f".crops-{job}.json"
        self._claim()
        try:
            saved = json.loads(self.progress.read_bytes())
        except ValueError:  # claimed, with nothing saved yet
            saved = {"crops": {}, "keyframes": [], "manifests": []}
        crops = {int(shot): Crop(*crop) for shot, crop in saved["crops"].items()}
        # Crops are not synced one by one, so after a power cut some may be short. Those are cut again.
        self.crops = {shot: crop for shot, crop in crops.items() if file_size(str(root / crop.path)) == crop.size}
        self.keyframes = [Keyframe(*keyframe) for keyframe in saved["keyframes"]]
        self.manifests: list[str] = saved["manifests"]  # the digests of those that we wrote
        if not (root / MANIFEST).exists():
            (root / UNFINISHED).touch()

    def _claim(self) -> None:
        if self.root.exists() and not self.root.is_dir():
            raise SameviewError(f"{self.root} is a file. Name a new folder with --out.")
        if self.progress.exists():
            return
        self.root.mkdir(parents=True, exist_ok=True)
        self.progress.touch()  # before looking, so that of two runs that start together, no more than one goes on
        if len(list(self.root.glob(".crops-*.json"))) > 1:
            held = "the crops of another video, or of other tracks or options"
        elif (self.root / MANIFEST).exists() or image_files(self.root):
            held = f"images or a {MANIFEST} that `crops` did not write"
        else:
            return
        self.progress.unlink()
        raise SameviewError(f"{self.root} holds {held}. Name a new folder with --out.")

    def add(self, shot: int, track: int, frame: int, seconds: float, image: Image.Image) -> None:
        name, encoded = f"{track}/{frame:07d}.jpg", io.BytesIO()
        image.save(encoded, "JPEG", quality=JPEG_QUALITY)
        (self.root / str(track)).mkdir(exist_ok=True)
        size = (self.root / name).write_bytes(encoded.getbuffer())
        self.crops[shot] = Crop(name, track, seconds, size)

    def save_progress(self) -> None:
        saved = {"crops": self.crops, "keyframes": self.keyframes, "manifests": self.manifests}
        write_bytes(self.progress, json.dumps(saved).encode())

    def write_manifest(self, text: str) -> None:
        """A manifest that the user has edited stays."""
        path = self.root / MANIFEST
        if path.exists() and digest(path.read_bytes()) not in self.manifests:
            if self.manifests[-1:] != [digest(text.encode())]:
                raise SameviewError(f"{path} has been edited. Move it away, then run the same command again.")
            log.warning("%s has been edited, and stays as it is.", path)
        else:
            self.manifests.append(digest(text.encode()))
            self.save_progress()
            write_bytes(path, text.encode())
        (self.root / UNFINISHED).unlink(missing_ok=True)
