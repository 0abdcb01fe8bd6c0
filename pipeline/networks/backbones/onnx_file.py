"""An ONNX file as a backbone, such as fast-reid and torchreid export. It runs on the CPU, without torch."""

import hashlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from pipeline.errors import SameviewError, listing
from pipeline.networks.backbones.choice import PIXELS, SIDES, BackboneChoice
from pipeline.networks.entry import Module, Options
from pipeline.networks.sessions import cpu_session

INPUT_TYPES = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(double)": "f8", "tensor(uint8)": "u1"}
MAX_BATCH = 256
CLASS_NAMES = re.compile(r"logit|prob|softmax", re.IGNORECASE)
CLASS_OPERATORS = ("Softmax", "LogSoftmax")
IMAGENET_CLASSES = 1000


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor, however deep it lies."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(part)


def _load(path: Path) -> onnx.ModelProto:
    """With its external tensors read in, by a loader that keeps to the file's folder. ONNX Runtime opens no file."""
    model = onnx.load(path, "protobuf")
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in _tensors(model)):
        raise ValueError("it keeps sparse tensors in other files")
    return model


def identity(path: Path) -> str:
    # Of the loaded model, so that tensors in other files count too.
    return hashlib.sha256(_load(path).SerializeToString(deterministic=True)).hexdigest()[:16]


def _outputs(session: Any, options: Options, rgb: np.ndarray, names: list[str]) -> list[np.ndarray]:
    """The named outputs for (B, H, W, 3) uint8, with the channels of a map first."""
    (given,), batch = session.get_inputs(), options["batch"]
    mean, std = (255 * np.array(options["statistics"][key]) for key in ("image_mean", "image_std"))
    x = ((rgb - mean) / std).astype(INPUT_TYPES[given.type])
    x = x if options["channels_last"] else x.transpose(0, 3, 1, 2)
    x = np.pad(x, [(0, -len(x) % batch), (0, 0), (0, 0), (0, 0)], "edge")  # a fixed batch must be full
    runs = [session.run(names, {given.name: part}) for part in np.split(x, len(x) // batch)]
    outputs = [np.vstack(parts)[: len(rgb)] for parts in zip(*runs)]  # some exports squeeze a batch of one away
    outputs = [np.moveaxis(y, 3, 1) if y.ndim == 4 and options["channels_last"] else y for y in outputs]
    return [y.reshape(len(y), -1) if y[0].size == y.shape[1] else y for y in outputs]


def _input_options(session: Any, choice: BackboneChoice) -> Options:
    inputs = session.get_inputs()
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in INPUT_TYPES:
        raise ValueError("it takes " + ", ".join(f"{x.name} {x.type} {x.shape}" for x in inputs) + ", and no image")
    batch, *axes = (length if isinstance(length, int) and length > 0 else 0 for length in inputs[0].shape)
    channels_last = axes[2] == 3
    if not (channels_last or axes[0] == 3 or not any(axes)) or batch > MAX_BATCH or max(axes) > SIDES[-1]:
        raise ValueError(f"its input {inputs[0].shape} is not up to {MAX_BATCH} RGB images of up to {SIDES[-1]} pixels")
    fixed = axes[:2] if channels_last else axes[1:]
    frame = choice.frame or fixed
    if not all(frame):
        raise SameviewError(
            f"{choice.name} does not fix the size of its images. Give the height and width that it was trained at, "
            "as in --backbone-size 256x256."
        )
    if any(own not in (0, asked) for own, asked in zip(fixed, frame)):
        raise SameviewError(f"{choice.name} takes the shape {inputs[0].shape}. Change or leave out --backbone-size.")
    statistics = choice.statistics
    if inputs[0].type == "tensor(uint8)":
        choice.refuse("pixels")
        statistics = PIXELS["0-255"]
    if not statistics:
        raise SameviewError(
            f"An ONNX file does not say how pixels are scaled, and {choice.name} would give poor features on the wrong "
            "scale. Give --backbone-pixels 0-255 for an export of fast-reid, or imagenet for one of torchreid. The "
            "others are 0-1, and signed for -1 to 1."
        )
    return {"frame": frame, "statistics": statistics, "batch": batch or 1, "channels_last": channels_last}


def _feature_names(model: onnx.ModelProto, shapes: dict[str, tuple[int, ...]], choice: BackboneChoice) -> list[str]:
    """The outputs to keep: a vector, a map, or one of each in that order."""
    usable = [name for name, shape in shapes.items() if len(shape) in (1, 3) and shape[0] > 1]
    usable.sort(key=lambda name: len(shapes[name]))
    described = listing([f"{name} {list(shape)}" for name, shape in shapes.items()])
    if choice.output:
        if choice.output not in usable:
            raise SameviewError(f"--backbone-output must name a vector or a map that {choice.name} gives:{described}")
        return [choice.output]
    of_softmax = {name for node in model.graph.node if node.op_type in CLASS_OPERATORS for name in node.output}
    names = [
        name
        for name in usable
        if not (CLASS_NAMES.search(name) or name in of_softmax or shapes[name] == (IMAGENET_CLASSES,))
    ]
    if not names:
        raise SameviewError(
            f"{choice.name} gives no image features, but only class scores or the like. Export it without its "
            f"classifier. If one of these is features after all, name it with --backbone-output:{described}"
        )
    if len({len(shapes[name]) for name in names}) < len(names):
        raise SameviewError(f"Name the features among the outputs of {choice.name}, with --backbone-output:{described}")
    return names


def inspect(path: Path, choice: BackboneChoice) -> Options:
    model = _load(path)
    session = cpu_session(model.SerializeToString(), 1)
    options, names = _input_options(session, choice), [output.name for output in session.get_outputs()]
    trial = _outputs(session, options, np.zeros((1, *options["frame"], 3), "u1"), names)
    shapes = {name: output.shape[1:] for name, output in zip(names, trial)}
    kept = _feature_names(model, shapes, choice)
    return options | {"outputs": kept, "shapes": [list(shapes[name]) for name in kept]}


def build(path: Path, options: Options) -> Module:
    """A function from a number of threads to the network."""
    graph = _load(path).SerializeToString()
    return lambda threads: partial(_outputs, cpu_session(graph, threads), options, names=options["outputs"])
