"""What every HTML page shares: each is one file with its pictures inside it, in which users' text stays text."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from pipeline.datasets.names import legible


def data_url(image: Image.Image, form: str = "jpeg") -> str:
    image.save(buffer := io.BytesIO(), form, quality=85)
    return f"data:image/{form};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def render(template: str, **values: Any) -> str:
    loader = PackageLoader("pipeline.reporting", "")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return legible(templates.get_template(template).render(**values))
