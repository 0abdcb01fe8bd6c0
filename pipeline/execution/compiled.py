"""The CPU's runtime: a network exported to ONNX once, kept on disk, and run by ONNX Runtime without torch."""

import io
import os
import re
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np

from pipeline.errors import log
from pipeline.networks.entry import Module
from pipeline.networks.notes import home
from pipeline.networks.presets import Network
from pipeline.networks.sessions import cpu_session
from pipeline.networks.weights import build
from pipeline.storage.files import fingerprint, write_bytes

MOST_BYTES = 2**31  # of kept graphs. Each trained model has its own, of up to hundreds of MB
INPUT_NAME = re.compile(r"argument(\d+)")
GRAPH_DUMP = re.compile(rb"ONNX graph being constructed|Torch IR graph")
STDOUT = 1


class Compiled:
    """Runs items one by one: on a CPU one item's activations stay in cache, and a batch's do not."""

    def __init__(self, graph: bytes, threads: int) -> None:
        self.session = cpu_session(graph, threads)
        # The exporter drops an unused input, so ours carry their places in their names.
        names = [given.name for given in self.session.get_inputs()]
        self.places = {
            name: int(ours[1]) if (ours := INPUT_NAME.fullmatch(name)) else i for i, name in enumerate(names)
        }

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        feeds = ({name: item[place][None] for name, place in self.places.items()} for item in zip(*inputs))
        return [np.concatenate(parts) for parts in zip(*(self.session.run(None, feed) for feed in feeds))]


@cache
def _definitions() -> str:
    """Changes with the networks' source, so that no compiled graph outlives its definition."""
    files = sorted(Path(__file__).parent.parent.glob("networks/**/*.py"))
    return fingerprint([path.read_text("utf-8") for path in files])


@contextmanager
def _without_graph_dump() -> Iterator[None]:
    """A failed export prints its graph from C++ to standard output, where results go. What came before is passed on."""
    with tempfile.TemporaryFile() as caught, open(os.dup(STDOUT), "wb") as stdout:
        os.dup2(caught.fileno(), STDOUT)
        try:
            yield
        finally:
            os.dup2(stdout.fileno(), STDOUT)
            caught.seek(0)
            stdout.write(GRAPH_DUMP.split(caught.read())[0])


def export(module: Module, example: Sequence[np.ndarray], any_shape: bool = False) -> bytes:
    """The graph takes inputs of the example's shapes, unless `any_shape`."""
    import torch

    names, buffer = [f"argument{place}" for place in range(len(example))], io.BytesIO()
    inputs = tuple(map(torch.tensor, example))
    free = {name: list(range(x.ndim)) for name, x in zip(names, example)} if any_shape else None
    # The tracing exporter takes about a second a network. It warns of fixed shapes, which are what we want.
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _without_graph_dump():
        torch.onnx.export(module, inputs, buffer, input_names=names, dynamic_axes=free, dynamo=False, opset_version=20)  # type: ignore[arg-type]
    return buffer.getvalue()


def _make_room(needed: int) -> None:
    """Deletes the graphs that have gone unused the longest."""
    with suppress(FileNotFoundError):  # another process is doing the same
        for path in sorted(home().glob("*.onnx"), key=os.path.getmtime, reverse=True):
            needed += path.stat().st_size
            if needed > MOST_BYTES:
                path.unlink()


def kept_graph(key: str, make: Callable[[], bytes]) -> bytes:
    """Made once, and kept under its own checksum."""
    stem = f"{key}-{_definitions()}"
    for path in home().glob(f"{stem}-*.onnx"):
        with suppress(OSError):  # the folder may be read-only
            os.utime(path)
        with suppress(FileNotFoundError):  # another process has just made room
            graph = path.read_bytes()
            if path.stem == f"{stem}-{zlib.crc32(graph):08x}":
                return graph
    graph = make()
    try:
        _make_room(len(graph))
        write_bytes(home() / f"{stem}-{zlib.crc32(graph):08x}.onnx", graph)
    except OSError as error:
        log.warning("Cannot keep it in %s (%s). Set XDG_CACHE_HOME to a folder with room.", home(), error.strerror)
    return graph


def graph_of(network: Network, folder: Path | None, example: Sequence[np.ndarray]) -> bytes:
    """The network as ONNX, for one item at a time."""

    def make() -> bytes:
        log.info("Compiling %s for this CPU, once.", network.name)
        module = build(network, folder)
        if network.in_int8 and network.entry.int8:
            module = network.entry.int8.convert(module)
        return export(module, [x[:1] for x in example])

    return kept_graph(network.key, make)
