"""match: pairs of images to pair records in zarr."""

import numpy as np

from pipeline.cache.filling import fill_pairs
from pipeline.cache.folder import Cache
from pipeline.cache.state import MatchOptions
from pipeline.errors import log
from pipeline.execution.runner import Resources
from pipeline.networks import weights
from pipeline.networks.precision import at_precision
from pipeline.stages.choices import Changes, match_options
from pipeline.stages.leaks import refuse_seen_vehicles
from pipeline.stages.pairs import choose_pairs, describe


def match(cache: Cache, resources: Resources, given: MatchOptions, changes: Changes | None = None) -> np.ndarray:
    """`given.protocol` replaces the last protocol whole, and `changes` alters some of its fields."""
    cache.last_extract()  # before a lock makes the folder
    with cache.writing():
        options = match_options(cache.state, given, changes or Changes())
        dataset, networks = cache.extracted()
        resources = cache.adopt_weights(resources)
        networks = weights.with_matcher(networks, options.layers, options.k, resources.weights)
        networks = at_precision(networks, cache.state.precision)
        stored = cache.stored(networks, dataset.digests)

        pairs = choose_pairs(cache, dataset, options, lambda images: stored.features("thumbnail", np.array(images)))
        refuse_seen_vehicles(cache, dataset, networks.backbone, pairs)
        assert networks.matcher
        settings = "".join(f", {name} {value}" for name, value in networks.matcher.options.items() if value)
        log.info("Preset %s%s. Pairs: %s.", networks.preset, settings, describe(pairs))

        cache.save_run(networks, pairs, options, describe(pairs))
        fill_pairs(cache, stored, pairs["images"], resources)
    return pairs
