"""Manifests and pair lists, as users save them."""

import os
from pathlib import Path

import pytest

from pipeline.datasets import tables
from pipeline.datasets.manifest import read_image_rows, read_labelled_pairs, read_manifest, read_scores
from pipeline.errors import SameviewError
from tests.helpers import picture

SAVED = {
    "clean": "{}",
    "bom": "\ufeff{}",
    "title": "Survey, May\n\n{}",
    "separator line": "sep=,\n{}",
    "empty rows": "\n{}\n,,\n\n",
}
EDITS = {
    "semicolons": (",", ";"),
    "tabs": (",", "\t"),
    "crlf": ("\n", "\r\n"),
    "spaces": (",", " , "),
    "backslashes": ("/", "\\"),
}


def forms(clean):
    header, _, body = clean.partition("\n")
    saved = {name: form.format(clean) for name, form in SAVED.items()} | {"capitals": f"{header.upper()}\n{body}"}
    return pytest.mark.parametrize(
        "text",
        [pytest.param(text, id=name) for name, text in saved.items()]
        + [pytest.param(clean.replace(*edit), id=name) for name, edit in EDITS.items()],
    )


@pytest.fixture(autouse=True)
def images(_own_folder):
    return [str(picture(f"set/{name}").absolute()) for name in ("a/b.jpg", "a-b.jpg", "é c.jpg")]


def table(text):
    Path("set/table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return Path("set/table.csv")


@forms("path,id,colour\na/b.jpg,007,Red\na-b.jpg,7,red\né c.jpg,7,\n")
def test_manifest(text, images):
    found = [(record.path, record.vehicle, record.color) for record in read_manifest(table(text)).records]
    assert found == list(zip(images, ["007", "7", "7"], ["red", "red", ""]))


@forms("image0,image1,same,split\na/b.jpg,a-b.jpg,1,Train\na-b.jpg,é c.jpg,FALSE,test\n")
def test_pair_list(text, images):
    assert [pair[1:] for pair in read_labelled_pairs(table(text))] == [
        (*images[:2], "positive", "train"),
        (*images[1:], "random", "easy"),
    ]


def test_scores_with_decimal_commas(images):
    assert read_scores(table("image0;image1;score\na/b.jpg;a-b.jpg;0,25\n")) == {frozenset(images[:2]): 0.25}


def test_commas_and_real_backslashes_in_names():
    paths = [str(picture(f"set/{name}").absolute()) for name in ("x, y.jpg", "a\\b.jpg")]
    assert [row[0].path for row in read_image_rows(table('path\n"x, y.jpg"\na\\b.jpg\n'), "path")] == paths


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,vehicle\na-b.jpg,1\ngone.jpg,2\n", r"(?s)table.csv names files that do not exist.*line 3: gone.jpg"),
        ("path,vehicle\na-b.jpg,1\n./a-b.jpg,2\n", r"(?s)two vehicles.*line 2.*line 3"),
        ("path,vehicle\na-b.jpg,\n", "line 2: 'vehicle' is empty"),
        ("path,vehicle\na-b.jpg,1,2\n", "line 2: more cells"),
        ("path,vehicle,vehicle\na-b.jpg,1,2\n", "two columns"),
        ("path,vehicle,split\na-b.jpg,1,later\n", "line 2: the split"),
        ('path,vehicle\na-b.jpg,"1\na/b.jpg,2\n', "never closes"),
        ("a-b.jpg,1\n", "no header row"),
        ("", "no header row"),
        ("path,vehicle\né c.jpg,1\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_bad_manifest(text, message):
    with pytest.raises(SameviewError, match=message):
        read_manifest(table(text))


def test_limits_are_refused_before_any_row_is_read():
    with pytest.raises(SameviewError, match="5,000,000 rows"):
        read_manifest(table("path,vehicle\n" + "x,1\n" * (tables.MAX_ROWS + 100)))
    os.truncate("set/table.csv", tables.MAX_LABEL_BYTES + 1)
    with pytest.raises(SameviewError, match="512 MiB"):
        read_manifest(Path("set/table.csv"))
