"""The CPU's runtime: a network exported to ONNX once, kept on disk, and run by ONNX Runtime without torch."""

import io
import warnings
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from pipeline.errors import log
from pipeline.networks.presets import Network
from pipeline.networks.weights import build, home
from pipeline.storage.files import fingerprint, write_bytes


class Compiled:
    """Runs items one by one: on a CPU one item's activations stay in cache, and a batch's do not."""

    def __init__(self, graph: bytes, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors reach us as exceptions
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.names = [given.name for given in self.session.get_inputs()]

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        feeds = ({name: x[None] for name, x in zip(self.names, item)} for item in zip(*inputs))
        return [np.concatenate(parts) for parts in zip(*(self.session.run(None, feed) for feed in feeds))]


@cache
def _definitions() -> str:
    """Changes with the networks' source, so that no compiled graph outlives its definition."""
    files = sorted(Path(__file__).parent.parent.glob("networks/**/*.py"))
    return fingerprint([path.read_text("utf-8") for path in files])


def _export(network: Network, folder: Path | None, example: Sequence[np.ndarray]) -> bytes:
    import torch

    log.info("Compiling %s for this CPU, once.", network.name)
    module, inputs = build(network, folder), tuple(torch.tensor(x[:1]) for x in example)
    # The tracing exporter takes about a second a network. It warns of fixed shapes, which are what we want.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(module, inputs, buffer := io.BytesIO(), dynamo=False, opset_version=20)  # type: ignore[arg-type]
    return buffer.getvalue()


def graph_of(network: Network, folder: Path | None, example: Sequence[np.ndarray]) -> bytes:
    """The network as ONNX, exported once and kept under its own checksum."""
    stem = f"{network.key}-{_definitions()}"
    for path in home().glob(f"{stem}-*.onnx"):
        graph = path.read_bytes()
        if path.stem == f"{stem}-{zlib.crc32(graph):08x}":
            return graph
    graph = _export(network, folder, example)
    try:
        write_bytes(home() / f"{stem}-{zlib.crc32(graph):08x}.onnx", graph)
    except OSError as error:
        log.warning("Cannot keep it in %s (%s). Set XDG_CACHE_HOME to a folder with room.", home(), error.strerror)
    return graph
