"""The commands that look after a cache."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

from typer import Abort, Option, Typer, confirm

from pipeline.commands import options as o
from pipeline.commands.outputs import write_output
from pipeline.errors import SameviewError

app = Typer()


@app.command()
def status(cache: o.CacheDir = o.CACHE) -> None:
    """Show what is cached, and its size."""
    from pipeline.cache.folder import Cache
    from pipeline.cache.status import status

    write_output(status(Cache(cache)))


@app.command()
def check(cache: o.CacheDir = o.CACHE) -> None:
    """Verify every checksum, and name what is damaged or missing."""
    from pipeline.cache.check import check
    from pipeline.cache.folder import Cache

    write_output(check(Cache(cache)))


@app.command()
def prune(
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False, cache: o.CacheDir = o.CACHE
) -> None:
    """Free the features and matches that the current data set and pairs do not use. Models stay."""
    from pipeline.cache.folder import Cache
    from pipeline.cache.prune import prune
    from pipeline.storage.usage import size_of, size_text

    def agree(unused: list[Path]) -> bool:
        sizes = defaultdict(list)
        for path in unused:
            sizes[path.parent].append(size_of(path))
        lines = [f"{size_text(sum(own)):>10}  {len(own):,} unused files in {folder}" for folder, own in sizes.items()]
        total = f"To free: {size_text(sum(map(sum, sizes.values())))}." if unused else "Nothing to free."
        write_output("\n".join([*lines, total, ""]))
        try:
            return bool(unused) and (yes or confirm("Delete these?", err=True))
        except Abort:
            raise SameviewError("Nothing was deleted. To prune without being asked, give --yes.") from None

    prune(Cache(cache), agree)
