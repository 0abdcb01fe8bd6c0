"""The command line: options and printing. Stages are imported when they run, so that `--help` is quick."""

import errno
import logging
import os
import sys
import warnings

import typer

from pipeline.commands import cache, crops, demo, features, inference, link, research, results
from pipeline.errors import SameviewError, log

app = typer.Typer(
    help="Do two image crops show the same physical vehicle?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (inference, crops, link, features, results, research, demo, cache):
    app.add_typer(group.app)

ADVICE = {
    errno.ENOSPC: "Free some space, then run the same command again: finished work is kept.",
    errno.EDQUOT: "Free some space, then run the same command again: finished work is kept.",
    errno.EACCES: "Check its permissions, or name another place.",
    errno.EROFS: "Name a place that can be written to.",
}


def main() -> None:
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    warnings.filterwarnings("ignore", module="PIL")  # images that matter are named with our own message
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        app(prog_name="sameview")
    except SameviewError as error:
        sys.exit(f"sameview: {error}")
    except OSError as error:
        cause = f"{error.filename or 'output'}: {os.strerror(error.errno)}" if error.errno else str(error)
        sys.exit(f"sameview: {cause}. {ADVICE.get(error.errno or 0, 'Mend that, then run the same command again.')}")
    except MemoryError:
        sys.exit("sameview: out of memory. Free some, then run the same command again: finished work is kept.")
