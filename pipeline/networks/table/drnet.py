"""DRnet's own network, all of whose parameters come from a model file."""

from pipeline.networks.entry import Entry, Module, Options


def _build(options: Options) -> Module:
    from pipeline.networks.drnet import DRnetNetwork

    return DRnetNetwork(options["k"], options["token_width"], options["pooled_width"], options["blocks"])


# In float32 on a GPU too, so that a model gives the scores that its threshold was set on.
ENTRIES = [Entry(name="drnet", build=_build, learned=True, half=False)]
