"""demo: a first run that needs no data."""

from typing import Annotated

from typer import Option, Typer

from pipeline.commands import options as o
from pipeline.commands.outputs import write_output

app = Typer()


@app.command()
def demo(
    preset: Annotated[
        str | None,
        Option(parser=o.preset_name, metavar="NAME", help="Default: aliked, or dense if the hub refuses that."),
    ] = None,
    vehicles: Annotated[int, Option(min=15, max=9999, help="How many to draw.")] = 150,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
) -> None:
    """Run the stages, the built-in model and a traffic study on drawn vehicles, in the cache's folder `demo`."""
    from pipeline.execution.runner import Resources
    from pipeline.stages.demo import demo

    write_output(demo(cache / "demo", Resources(weights, device), preset, vehicles))
