"""Networks that cost nothing, for testing what runs them."""

import torch

from pipeline.networks.entry import Backbone, Column, Encoder


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def mean_colour(rgb):
    return (rgb.float().mean((1, 2)),)


def colours(name="colours", column="colour", function=mean_colour, size=8, **fields):
    outputs = {column: Column("f2", (3,))}
    return Encoder(name=name, build=lambda _: Function(function), size=size, outputs=lambda _: outputs, **fields)


def pixel_grid():
    """A backbone whose cells are an image's pixels."""

    def describe(rgb):
        return *mean_colour(rgb), torch.nn.functional.normalize(rgb.flatten(1, 2) - 127.5, dim=-1)

    return Backbone(name="pixels", build=lambda _: Function(describe), size=16, pooled=3, width=3)
