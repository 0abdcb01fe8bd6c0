"""match: pairs of images to pair records in zarr."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from pipeline.cache.filling import fill_pairs
from pipeline.cache.folder import Cache
from pipeline.errors import SameviewError, log
from pipeline.execution.runner import Resources
from pipeline.networks import weights
from pipeline.protocol.pairs import draw_pairs
from pipeline.protocol.splits import Protocol
from pipeline.stages.pairs import describe, last_draw, users_pairs


@dataclass(frozen=True)
class MatchOptions:
    """What is None stays as it was in this data set's last match."""

    protocol: Protocol | None = None
    pairs: str | None = None  # the user's file, in place of the protocol
    layers: int | None = None
    k: int | None = None


def _last_options(cache: Cache, preset: str) -> MatchOptions:
    last, extracted = cache.state.get("match"), cache.state["extract"]
    if not last or (last["source"] != extracted["source"] and last["content"] != extracted["content"]):
        return MatchOptions()
    saved = last["options"] | ({} if last["networks"]["preset"] == preset else {"layers": None, "k": None})
    drawn = saved["protocol"] and Protocol(**saved["protocol"] | {"easy_types": tuple(saved["protocol"]["easy_types"])})
    return MatchOptions(drawn, saved["pairs"], saved["layers"], saved["k"])


def match(cache: Cache, resources: Resources, given: MatchOptions) -> np.ndarray:
    if given.pairs and given.protocol:
        raise SameviewError("--pairs takes the place of --train-pairs, --easy-types, --seed and --folds. Drop those.")
    cache.recall("extract")
    with cache.writing():
        dataset, networks = cache.extracted()
        last = _last_options(cache, networks.preset)
        chosen = given if given.protocol or given.pairs else last
        protocol = chosen.protocol or Protocol()
        if chosen is last and (last.pairs or protocol != Protocol()):
            log.info("Keeping the last choice of pairs. For the default one, give --seed 0.")
        options = MatchOptions(protocol, chosen.pairs, given.layers or last.layers, given.k or last.k)

        resources = Resources(cache.weights(resources.weights), resources.device, resources.scheduler)
        networks = weights.with_matcher(networks, options.layers, options.k, resources.weights)
        stored = cache.stored(networks, [record.digest for record in dataset.records])
        pairs = None
        if options.pairs:
            pairs = users_pairs(Path(options.pairs), dataset, cache)
        elif (last.protocol, last.pairs) == (protocol, None):
            pairs = last_draw(cache, dataset)
        if pairs is None:
            pairs = draw_pairs(dataset.records, protocol, lambda i: stored.features("thumbnail", np.array(i)))
        pairs["images"].sort(axis=1)  # (A, B) and (B, A) are one entry
        settings = "".join(f", {name} {value}" for name, value in networks.every[-1].options.items() if value)
        log.info("Preset %s%s. Pairs: %s.", networks.preset, settings, describe(pairs))

        cache.state["weights"] = resources.weights and str(resources.weights)
        cache.save_run(networks, pairs, asdict(options), describe(pairs))
        fill_pairs(cache, stored, pairs["images"], resources)
    return pairs
