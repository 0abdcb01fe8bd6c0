"""match: pairs of images to pair records in zarr."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.errors import SameviewError, log
from pipeline.networks import features, weights
from pipeline.networks.runtime import Engine
from pipeline.protocol.pairs import draw_pairs
from pipeline.protocol.splits import Protocol
from pipeline.stages.cache import Cache, Stored
from pipeline.stages.pairs import describe, last_draw, users_pairs
from pipeline.stages.tasks import Task, Tick, Where, announce, run_tasks
from pipeline.storage.shards import Shard, write_shard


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


def _write(folder: Path, stored: Stored, pairs: np.ndarray, engine: Engine, tick: Tick) -> Shard:
    """One task. It reads its own features, so none pass through a cluster's client."""
    assert stored.networks.matcher
    step, results = engine.batch(stored.networks.matcher), []
    for start in range(0, len(pairs), step):
        results.append(features.match(engine, stored.features, pairs[start : start + step]))
        tick(min(step, len(pairs) - start))
    return write_shard(folder, ".zarr", stored.pair_keys(pairs), features.stack(results))


def fill(cache: Cache, stored: Stored, pairs: np.ndarray, where: Where) -> None:
    """Matches those of the (n, 2) pairs that the cache lacks, each once."""
    matcher = stored.networks.matcher
    assert matcher
    store = cache.store(matcher)
    store.discard(store.damaged)
    distinct = pairs[np.sort(np.unique(pairs @ [len(stored.keys), 1], return_index=True)[1])]
    todo = distinct[store.find(stored.pair_keys(distinct)) < 0]
    announce(cache.root, "pair", len(distinct), len(todo), len(todo) * features.record_bytes(matcher))

    def make(share: np.ndarray) -> Task[Shard]:
        images, renumbered = np.unique(todo[share], return_inverse=True)
        return partial(_write, store.folder, stored.take(images), renumbered.reshape(-1, 2))

    if len(todo):
        run_tasks(where, matcher, len(todo), make, store.add)
        store.save()


def match(cache: Cache, where: Where, given: MatchOptions) -> np.ndarray:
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

        where = Where(cache.weights(where.weights), where.device, where.scheduler)
        networks = weights.with_matcher(networks, options.layers, options.k, where.weights)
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

        cache.state["weights"] = where.weights and str(where.weights)
        cache.save_run(networks, pairs, asdict(options), describe(pairs))
        fill(cache, stored, pairs["images"], where)
    return pairs
