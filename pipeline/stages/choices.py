"""What a stage keeps from its last run: `extract` its backbone and precision, and `match` its options and pairs."""

import os
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pipeline.cache.datasets import load_dataset
from pipeline.cache.folder import Cache
from pipeline.cache.runs import load_pairs
from pipeline.cache.state import MatchOptions, State
from pipeline.datasets.records import Dataset
from pipeline.errors import SameviewError, log
from pipeline.networks.backbones.choice import PRESETS_OWN, BackboneChoice
from pipeline.networks.presets import FLOAT32, INT8, PRESETS, Networks
from pipeline.protocol.pairs import HARD
from pipeline.protocol.splits import LEARNED_FROM, Protocol

EDITED_SHARE = 0.1


@dataclass(frozen=True)
class Changes:
    """Changes to the last protocol. What is None stays, unless `defaults` forgets every earlier option first."""

    train_pairs: int | None = None
    easy_types: tuple[str, ...] | None = None
    seed: int | None = None
    folds: int | None = None
    defaults: bool = False

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None and name != "defaults"}

    def applied_to(self, last: Protocol) -> Protocol:
        """Names the options that are kept, since the command does not show them."""
        kept = [
            f"--{name.replace('_', '-')} {','.join(value) if isinstance(value, tuple) else value}"
            for name, value in asdict(last).items()
            if name not in self.given and value != getattr(Protocol(), name)
        ]
        if kept:
            log.info("Keeping %s from the last match. To forget that, give --defaults.", " ".join(kept))
        return replace(last, **self.given)


def backbone_choice(last: BackboneChoice | None, given: BackboneChoice) -> BackboneChoice | None:
    """The last one, with what is given now. Another name starts afresh. None is the preset's own."""
    name = given.name or (last.name if last else None)
    if not name or name.lower() == PRESETS_OWN:
        replace(given, name="of the preset").refuse("pixels", "size", "output")
        return None
    if not given.name:
        log.info("Keeping --backbone %s. To go back to the preset's own, give --backbone %s.", name, PRESETS_OWN)
    if os.path.exists(path := os.path.expanduser(name)):
        name = os.path.abspath(path)
    kept = last if last and last.name == name else BackboneChoice()
    return BackboneChoice(name, given.pixels or kept.pixels, given.size or kept.size, given.output or kept.output)


def precision_choice(cache: Cache, exact: Networks, given: str | None) -> str | None:
    """What is given now, or else the cache's. A new cache takes int8, unless it has float32 features to reuse."""
    if not PRESETS[exact.preset].int8:
        if given == INT8:
            raise SameviewError(f"The {exact.preset} preset runs in float32 alone. Leave out --precision.")
        return cache.state.precision
    if chosen := given or cache.state.precision:
        return chosen
    goes_on = cache.state.extract and cache.state.extract.networks.preset == exact.preset
    if goes_on or all(cache.folder(network).exists() for network in exact.extractors):
        log.info("Keeping float32, in which this cache has its features. On a CPU, --precision int8 is quicker.")
        return FLOAT32
    return INT8


def _last_options(state: State) -> MatchOptions:
    """Another data set starts afresh, and another preset forgets the matcher's settings."""
    extract, match = state.extract, state.match
    if not (extract and match and (match.source == extract.source or match.content == extract.content)):
        return MatchOptions()
    same_preset = match.networks.preset == extract.networks.preset
    return match.options if same_preset else replace(match.options, layers=None, k=None)


def match_options(state: State, given: MatchOptions, changes: Changes) -> MatchOptions:
    """The last options, with what is given now. They always have a protocol, which waits while a file is in use."""
    drawn = bool(given.protocol or changes.given)
    if given.pairs and drawn:
        raise SameviewError("--pairs takes the place of --train-pairs, --easy-types, --seed and --folds. Drop those.")
    last = MatchOptions() if changes.defaults else _last_options(state)
    if last.pairs and drawn:
        log.warning("Drawing pairs in place of those in %s. To go back to them, give --pairs.", last.pairs)
    elif last.pairs and not given.pairs:
        log.info("Keeping --pairs %s from the last match. To forget that, give --defaults.", last.pairs)
    pairs = None if drawn else given.pairs or last.pairs
    protocol = last.protocol or Protocol()
    if not pairs:
        protocol = given.protocol or changes.applied_to(protocol)
    return MatchOptions(protocol, pairs, given.layers or last.layers, given.k or last.k)


def last_pairs(cache: Cache, options: MatchOptions) -> np.ndarray | None:
    """The pairs that the last match's rows are tested on, if it had these images, labels and options."""
    last = cache.state.match
    if not last or last.content != cache.last_extract().content or last.options.pairs != options.pairs:
        return None
    return load_pairs(cache.root, last.run) if options.pairs or options.protocol == last.options.protocol else None


def last_draw(cache: Cache, dataset: Dataset, protocol: Protocol) -> np.ndarray | None:
    """The last match's pairs, if the protocol and the labels are the same and few images were edited.

    A fresh draw would follow an edited image's colours to other negatives, and match pairs that it is not in.
    """
    last, options = cache.state.match, _last_options(cache.state)
    if not last or options.pairs or options.protocol != protocol:
        return None
    pairs = load_pairs(cache.root, last.run)
    if pairs is None:
        return None
    if last.content == cache.last_extract().content:
        # The user's split holds, though a stored draw may have put such vehicles in the hard test.
        hard = np.unique(pairs["images"][pairs["split"] == HARD])
        return None if any(dataset.records[image].split in LEARNED_FROM for image in hard) else pairs
    before, now = load_dataset(cache.root, last.dataset), dataset.records
    if not before or len(before.records) != len(now):
        return None
    by_digest = {record.digest: i for i, record in enumerate(now)}
    by_path = {record.path: i for i, record in enumerate(now)}
    new_places = [by_digest.get(record.digest, by_path.get(record.path, -1)) for record in before.records]
    edited = sum(record.digest not in by_digest for record in before.records)
    if sorted(new_places) != list(range(len(now))) or edited > max(1, EDITED_SHARE * len(now)):
        return None
    if any(record.labels != now[i].labels for record, i in zip(before.records, new_places)):
        return None
    pairs["images"] = np.array(new_places)[pairs["images"]]
    return pairs
