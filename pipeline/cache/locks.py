"""Who waits for whom. The system frees the locks of a process that is killed.

One writer at a time changes the state. Readers wait for nobody but `prune`, which waits for everybody. Locks that can
be shared are not portable, so each reader holds a file of its own, and takes it only while the gate is open.
"""

import errno
import re
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pipeline.errors import SameviewError, log
from pipeline.storage.usage import children

WRITER = "sameview.lock"
GATE = "sameview-gate.lock"
READER_NAME = re.compile(r"sameview-reader-[0-9a-f]{32}\.lock")
QUIET_SECONDS = 1  # a shorter wait is not worth a message
NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)
MARKER = re.compile(r"(?P<process>\d+)\n(?P<host>[^?\s]+)")  # as filelock writes it where a disk has no flock


class LocksUnavailable(SameviewError):
    pass


def _announce_wait(path: Path) -> None:
    """Refuses to wait for another host's marker: nothing here can tell if its job is alive, and so if it will go."""
    try:
        marker, since = MARKER.match(path.read_text(errors="replace")), time.ctime(path.stat().st_mtime)
    except OSError:  # it was freed just now
        return
    if not marker:
        log.info("Waiting for another sameview command that holds %s.", path)
        return
    holder = f"Process {marker['process']} on {marker['host']} has held {path} since {since}"
    if marker["host"] != socket.gethostname():
        raise SameviewError(f"{holder}. If that job was killed, delete the file. Otherwise run this when it has ended.")
    log.info("%s. Waiting for it. If it was killed, delete the file.", holder)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One holder at a time."""
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        lock.acquire(timeout=QUIET_SECONDS)
    except Timeout:
        _announce_wait(path)
        lock.acquire()
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        raise LocksUnavailable(
            f"The disk of {path.parent} cannot lock files ({error.strerror}), so two commands could spoil each "
            "other's work. Give --cache a folder on a disk that can, such as a local one."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def reading(root: Path) -> Iterator[None]:
    """Keeps `prune` waiting. A reader that cannot take a lock, as on a read-only cache, goes on without one."""
    own = root / f"sameview-reader-{uuid.uuid4().hex}.lock"
    with ExitStack() as held:
        with suppress(OSError, LocksUnavailable), locked(root / GATE):
            held.callback(own.unlink, missing_ok=True)
            held.enter_context(locked(own))
        yield


def _live_reader(root: Path) -> Path | None:
    """A reader's lock that is held. Those of killed readers are removed."""
    from filelock import FileLock, Timeout

    for path in children(root, READER_NAME):
        try:
            FileLock(path).acquire(blocking=False).lock.release()
        except Timeout:
            return path
        path.unlink(missing_ok=True)
    return None


@contextmanager
def alone(root: Path) -> Iterator[None]:
    """No writer and no reader. It waits for a reader with the gate open, since that reader may need to enter again."""
    while True:
        with locked(root / WRITER), locked(root / GATE):
            if not (reader := _live_reader(root)):
                yield
                return
        with locked(reader):
            pass
