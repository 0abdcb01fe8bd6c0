"""What a cache remembers between stages, in `sameview.json`: the current data set, networks and pairs."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import SameviewError
from pipeline.networks.backbones.choice import BackboneChoice
from pipeline.networks.presets import Networks
from pipeline.protocol.splits import Protocol
from pipeline.storage.files import fingerprint, write_bytes
from pipeline.storage.shards import FORMAT, require_format

STATE_FILE = "sameview.json"


@dataclass(frozen=True)
class MatchOptions:
    """What is None stays as it was in this data set's last match."""

    protocol: Protocol | None = None
    pairs: str | None = None  # the user's file, in place of the protocol
    layers: int | None = None
    k: int | None = None


@dataclass(frozen=True)
class LastExtract:
    dataset: str  # the name of its file in `datasets`
    content: str  # a fingerprint of its images and labels, without their paths
    source: str  # the folder or manifest that it was read from
    summary: str
    networks: Networks


@dataclass(frozen=True)
class LastMatch:
    run: str  # the name of its folder in `runs`
    networks: Networks
    options: MatchOptions
    summary: str
    # Of the data set that the pairs were drawn on, as in LastExtract.
    dataset: str
    content: str
    source: str


@dataclass(frozen=True)
class State:
    weights: str | None = None  # the last folder of weights
    extract: LastExtract | None = None
    match: LastMatch | None = None
    backbone: BackboneChoice | None = None  # the last extract's, unless that was the preset's own
    precision: str | None = None  # for a preset that can take int8; None until one is extracted

    @property
    def current_match(self) -> LastMatch | None:
        """The last match, if it was of the images and networks of the last extract."""
        extract, match = self.extract, self.match
        if not (extract and match and match.content == extract.content):
            return None
        same_preset = match.networks.preset == extract.networks.preset
        return match if same_preset and match.networks.extractors == extract.networks.extractors else None


def _parse_options(saved: dict[str, Any]) -> MatchOptions:
    drawn = saved["protocol"]
    protocol = drawn and Protocol(**drawn | {"easy_types": tuple(drawn["easy_types"])})
    return MatchOptions(protocol, saved["pairs"], saved["layers"], saved["k"])


def _parse(saved: dict[str, Any]) -> State:
    extract, match = saved.get("extract"), saved.get("match")
    if extract:
        extract = LastExtract(**extract | {"networks": Networks.parse(extract["networks"])})
    if match:
        parsed = {"networks": Networks.parse(match["networks"]), "options": _parse_options(match["options"])}
        match = LastMatch(**match | parsed)
    backbone = BackboneChoice(**saved["backbone"]) if "backbone" in saved else None
    return State(saved.get("weights"), extract, match, backbone, saved.get("precision"))


def read_state(root: Path) -> State:
    path = root / STATE_FILE
    if not path.exists():
        return State()
    try:
        saved = json.loads(path.read_bytes())
        require_format(saved["format"], path)
        if saved["checksum"] == fingerprint(saved["state"]):
            return _parse(saved["state"])
    except (ValueError, KeyError, TypeError):
        pass
    raise SameviewError(f"{path} is damaged. Delete it, then run extract and match again: they reuse every shard.")


def write_state(root: Path, state: State) -> None:
    """A stage that has not run has no entry."""
    fields = {name: value for name, value in asdict(state).items() if value or name == "weights"}
    saved = {"format": FORMAT, "checksum": fingerprint(fields), "state": fields}
    write_bytes(root / STATE_FILE, json.dumps(saved, indent=1).encode())
