"""Mutual nearest neighbours, which need no weights and so suit any descriptors."""

from pipeline.networks.entry import Matcher, Module, Options


def _build(options: Options) -> Module:
    from pipeline.networks.matchers import NearestNeighbours

    return NearestNeighbours(options["k"])


ENTRIES = [Matcher(name="nearest", build=_build, pairs_a_minute=2**14)]
