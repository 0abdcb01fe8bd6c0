"""The table of networks: the `ENTRIES` of every file in this folder. Reading it imports no torch."""

import pkgutil
from importlib import import_module

from pipeline.networks.entry import Entry

NETWORKS: dict[str, Entry] = {
    entry.name: entry
    for file in pkgutil.iter_modules(__path__)
    for entry in import_module(f"{__name__}.{file.name}").ENTRIES
}
