"""What every HTML page shares: each is one file with its pictures inside it, in which users' text stays text."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from pipeline.datasets.images import ImageLike, decode, fitted
from pipeline.datasets.names import legible


def file_url(data: bytes, form: str) -> str:
    return f"data:image/{form};base64,{base64.b64encode(data).decode()}"


def data_url(image: Image.Image, form: str = "jpeg") -> str:
    image.save(buffer := io.BytesIO(), form, quality=85)
    return file_url(buffer.getvalue(), form)


def thumbnail_url(source: ImageLike | bytes, side: int) -> str:
    """A crop, shrunk until neither side is longer than that."""
    image = decode(source, least_side=side)
    return data_url(fitted(image, min(side, max(image.size))))


def render(template: str, **values: Any) -> str:
    loader = PackageLoader("pipeline.reporting", "")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return legible(templates.get_template(template).render(**values))
