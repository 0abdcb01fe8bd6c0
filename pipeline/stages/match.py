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
from pipeline.storage.store import as_strings


@dataclass(frozen=True)
class MatchOptions:
    protocol: Protocol = Protocol()  # noqa: RUF009 (frozen)
    pairs: str | None = None  # the user's file, in place of the protocol
    layers: int | None = None
    k: int | None = None

    @classmethod
    def parse(cls, fields: dict) -> "MatchOptions":
        protocol = fields["protocol"] | {"easy_types": tuple(fields["protocol"]["easy_types"])}
        return cls(Protocol(**protocol), fields["pairs"], fields["layers"], fields["k"])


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
    keys = stored.pair_keys(pairs)
    distinct = np.sort(np.unique(as_strings(keys), return_index=True)[1])
    todo = pairs[distinct[store.find(keys[distinct]) < 0]]
    announce(cache.root, "pair", len(distinct), len(todo), len(todo) * features.record_bytes(matcher))

    def make(share: np.ndarray) -> Task[Shard]:
        images, renumbered = np.unique(todo[share], return_inverse=True)
        return partial(_write, store.folder, stored.take(images), renumbered.reshape(-1, 2))

    if len(todo):
        run_tasks(where, matcher, len(todo), make, store.add)
        store.save()


def match(cache: Cache, where: Where, options: MatchOptions | None = None) -> np.ndarray:
    """Without options, repeats the last ones that this data set was matched with."""
    cache.recall("extract")
    with cache.writing():
        dataset, networks = cache.extracted()
        last, extracted = cache.state.get("match"), cache.state["extract"]
        same_data = last and (last["source"] == extracted["source"] or last["content"] == extracted["content"])
        before = MatchOptions.parse(last["options"]) if last and same_data else None
        if not options and last and before:
            same_preset = last["networks"]["preset"] == networks.preset
            options = before if same_preset else MatchOptions(before.protocol, before.pairs)
            if options != MatchOptions():
                log.info("Repeating the last match's options. To start from the defaults, give any, such as --seed 0.")
        options = options or MatchOptions()
        if options.pairs and options.protocol != Protocol():
            raise SameviewError(
                "--pairs takes the place of --train-pairs, --easy-types, --seed and --folds. Drop those."
            )

        where = Where(cache.weights(where.weights), where.device, where.scheduler)
        networks = weights.with_matcher(networks, options.layers, options.k, where.weights)
        stored = cache.stored(networks, [record.digest for record in dataset.records])
        pairs = None
        if options.pairs:
            pairs = users_pairs(Path(options.pairs), dataset, cache)
        elif before and (before.protocol, before.pairs) == (options.protocol, None):
            pairs = last_draw(cache, dataset)
        if pairs is None:
            pairs = draw_pairs(dataset.records, options.protocol, lambda i: stored.features("thumbnail", np.array(i)))
        pairs["images"].sort(axis=1)  # (A, B) and (B, A) are one entry
        log.info("Preset %s. Pairs: %s.", networks.preset, describe(pairs))

        cache.state["weights"] = where.weights and str(where.weights)
        cache.save_run(networks, pairs, asdict(options), describe(pairs))
        fill(cache, stored, pairs["images"], where)
    return pairs
