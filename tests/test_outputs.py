"""An output replaces only an empty file, or one of its own kind."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from pipeline.commands.outputs import check_outputs, json_kind, page_kind, picture_bytes, picture_kind, write_output
from pipeline.errors import SameviewError
from tests.helpers import ok, picture, refused

OWN_PAIRS = "image0,image1,same,kind,split\na.jpg,b.jpg,1,positive,train\n"


@pytest.mark.parametrize("words", [["report"], ["train"], ["pairs", "data"]])
def test_a_file_of_another_kind_stays_and_no_work_is_done(words):
    Path("labels.csv").write_text("path,vehicle\na.jpg,1\n")
    Path("mine.csv").write_text(OWN_PAIRS)
    Path("notes").write_text("mine")
    Path("link.csv").symlink_to("labels.csv")
    safetensors.numpy.save_file({"weight": np.ones(2)}, "resnet50.safetensors")
    picture("a.jpg")
    for name in os.listdir():
        before = Path(name).read_bytes()
        assert "is not a sameview" in refused(*words, "--out", name)
        assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["report", "--out", "table.xlsx"], "ends in .txt, .md, .csv"),
        (["report", "--format", "csv", "--out", "table.json"], "ends in .csv"),
        (["train", "--out", "model.pt"], "ends in .safetensors"),
        (["pairs", "data", "--out", "pairs.tsv"], "ends in .csv"),
        (["pairs", "data", "--out", "data/manifest.csv"], "inputs"),
        (["train", "--out", "file/new/model"], "is not a folder"),
        (["report", "--out", "."], "is a folder"),
        (["report", "--out", "loop"], "back to itself"),
    ],
)
def test_a_name_that_cannot_be_written_is_refused_before_any_work(words, cause):
    Path("file").touch()
    Path("loop").symlink_to("loop")
    assert cause in refused(*words)


def test_each_output_replaces_its_own_kind_and_keeps_the_mode(cache, sample):
    commands = {
        "model": [["train", "--head", "ratio"]] * 2,
        "report": [
            ["report", "--format", form] for form in ["table", "markdown", "csv", "latex", "json", "html", "table"]
        ],
        "pairs": [["pairs", sample]] * 2,
    }
    for name, runs in commands.items():
        Path(name).touch(0o600)
        for words in runs:
            ok(*words, "--out", name)
        assert stat.S_IMODE(os.stat(name).st_mode) == 0o600
    assert "is not a sameview report" in refused("report", "--out", "model")
    assert "is not a sameview model" in refused("train", "--out", "pairs")


@pytest.mark.parametrize("name", ["why.png", "why.JPG", "why.webp"])
def test_a_picture_is_known_by_its_mark(name):
    kind, out = picture_kind("explanation"), Path(name)
    write_output(picture_bytes(Image.new("RGB", (8, 8)), kind, out), out)
    assert kind.recognises(out)
    assert not picture_kind("plot").recognises(out)
    assert not kind.recognises(picture(out))


def test_pages_and_json_are_known_and_two_outputs_need_two_names():
    page, summary = page_kind("link"), json_kind("summary", "through_share")
    write_output('<!doctype html>\n<meta name="generator" content="sameview link">', Path("a.html"))
    write_output('{"through_share": 1}', Path("a.json"))
    shutil.copy("a.json", "b.json")
    check_outputs([(Path("a.html"), page), (Path("a.json"), summary), (Path("b.json"), summary), (None, page)])
    assert not page_kind("report").recognises(Path("a.html"))
    assert not json_kind("verdict", "same").recognises(Path("a.json"))
    with pytest.raises(SameviewError, match="two outputs"):
        check_outputs([(Path("new"), page), (Path("new").absolute(), summary)])


def test_a_descriptor_is_written_to_and_never_replaced():
    with open("log", "a") as log:
        print("before", file=log, flush=True)
        check_outputs([(out := Path(f"/dev/fd/{log.fileno()}"), page_kind("link"))])
        write_output("after\n", out)
    assert Path("log").read_text() == "before\nafter\n"
