"""Commands that meet in one cache, and disks that lack what a local one has."""

import errno
import fcntl
import os
import stat
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from pipeline.cache.folder import Cache
from pipeline.cache.prune import prune
from tests.helpers import ok, refused


def failing(number):
    def call(*args):
        raise OSError(number, os.strerror(number))

    return call


def test_prune_waits_for_a_reader_and_other_readers_do_not(cache):
    opened = Cache(cache)

    def read():
        with opened.reading():
            return True

    with ThreadPoolExecutor(2) as pool:
        with opened.reading():
            pruning = pool.submit(prune, opened, lambda unused: True)
            assert not wait([pruning], 0.3).done
            assert pool.submit(read).result(30)
            assert read()
            assert not pruning.done()
        pruning.result(30)
    assert not list(cache.glob("*reader*"))


def test_a_reader_waits_for_prune(cache):
    reader = Cache(cache).reading()

    def read():
        with reader:
            pass

    with ThreadPoolExecutor(1) as pool:
        finished = []
        prune(Cache(cache), lambda unused: finished.extend(wait([pool.submit(read)], 0.3).done))
    assert not finished


def test_a_killed_reader_holds_nothing(cache):
    (left := cache / f"sameview-reader-{'0' * 32}.lock").touch()
    ok("prune")
    assert not left.exists()


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOTSUP])
def test_a_disk_that_cannot_lock_is_named_and_can_still_be_read(number, cache, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(number))
    for command in ("match", "train", "prune"):
        message = refused(command)
        assert "cannot lock files" in message
        assert "--cache" in message
    assert "are whole" in ok("check").out


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_another_hosts_marker_is_named(cache, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOSYS))
    (marker := cache / "sameview.lock").write_text("4242\nnode17\n")
    os.utime(marker, (10**9, 10**9))
    message = refused("match")
    assert all(part in message for part in ("4242 on node17", "sameview.lock", "2001", "delete the file"))
    marker.unlink()
    ok("match")


def test_a_disk_that_cannot_sync_a_folder_works(cache, monkeypatch):
    def sync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync)
    ok("match", "--train-pairs", 80), ok("train", "--head", "ratio", "--out", "model")
    assert Path("model").exists()
