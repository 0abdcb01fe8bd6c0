"""Manifests and pair lists, as users save them."""

import os
from pathlib import Path

import pytest

from pipeline.datasets import tables
from pipeline.datasets.manifest import read_manifest
from pipeline.datasets.pair_lists import read_folds, read_image_rows, read_labelled_pairs, read_scores
from pipeline.errors import SameviewError
from tests.helpers import picture

SAVED = {
    "clean": "{}",
    "bom": "\ufeff{}",
    "title": "Survey, May\n\n{}",
    "separator line": "sep=,\n{}",
    "total": "{}Total,,3\n",
    "empty rows": "\n{}\n,,\n\n",
}
ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "cp1252")
EDITS = {
    "semicolons": (",", ";"),
    "tabs": (",", "\t"),
    "crlf": ("\n", "\r\n"),
    "cr": ("\n", "\r"),
    "spaces": (",", " , "),
    "backslashes": ("/", "\\"),
}


def forms(clean):
    header, _, body = clean.partition("\n")
    saved = {name: form.format(clean) for name, form in SAVED.items()} | {"capitals": f"{header.upper()}\n{body}"}
    return pytest.mark.parametrize(
        "text",
        [pytest.param(text, id=name) for name, text in saved.items()]
        + [pytest.param(clean.replace(*edit), id=name) for name, edit in EDITS.items()]
        + [pytest.param(clean.encode(name), id=name) for name in ENCODINGS],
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
        ("path,id,pid\na-b.jpg,1,2\n", "two columns could be 'vehicle', 'id' and 'pid'"),
        ("path,plate\na-b.jpg,1\n", "(?s)no column is named 'vehicle'.*plate"),
        ("path,vehicle\na-b.jpg,1.23457E+14\n", "rounds a long number"),
        ("path,vehicle,split\na-b.jpg,1,train\na-b.jpg,1,test\n", "(?s)two splits.*line 2.*line 3"),
        (b"PK\x03\x04" + bytes(range(256)), "is not text"),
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


@pytest.mark.parametrize("vehicle", ["Müller", "€5", "Ölçü", "ÅÄÖ", "Škoda", "n°3", "l’été"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_one_accent_in_a_short_file_or_at_the_end_of_a_long_one(vehicle, encoding):
    for title in ("", "x" * 300_000 + "\n"):
        assert tables.read_text(table(f"{title}{vehicle}\n".encode(encoding))) == f"{title}{vehicle}\n"


@pytest.mark.parametrize("header", ["img_path,pid,camid", "path,identity,camid", "Image Name,Vehicle ID,camID"])
def test_other_names_for_columns_and_those_that_go_unused(header, images, caplog):
    (record,) = read_manifest(table(f"{header},weather\na/b.jpg,7,2,rain\n")).records
    assert record[:3] == (images[0], "7", "2")
    assert "did not use the columns weather." in caplog.text


@pytest.mark.parametrize("cell", ["unknown", "#N/A", "#REF!", "-1"])
def test_an_unknown_vehicle_is_no_identity(cell, images):
    dataset = read_manifest(table(f"path,vehicle\na/b.jpg,{cell}\na-b.jpg,{cell}\né c.jpg,1\n"))
    assert ([record.vehicle for record in dataset.records], list(dataset.left_out)) == (["1"], images[:2])


def test_one_camera_in_two_number_formats():
    records = read_manifest(table("path,vehicle,camera\na/b.jpg,1,1.0\na-b.jpg,1,1\né c.jpg,1,2.0\n")).records
    assert [record.camera for record in records] == ["1", "1", "2.0"]


def scores(*cells):
    pairs = ("a/b.jpg;a-b.jpg", "a/b.jpg;é c.jpg", "a-b.jpg;é c.jpg")
    rows = "".join(f"{pair};{cell}\n" for pair, cell in zip(pairs, cells))
    return list(read_scores(table("image0;image1;score\n" + rows)).values())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (("1,234", "0,5"), [1.234, 0.5]),
        (("1,234", "0.5"), [1234, 0.5]),
        (("1.234", "987,5", "1.234,5"), [1234, 987.5, 1234.5]),
        (("(0,25)", "0,5-", "１"), [-0.25, -0.5, 1]),
        (("1.234", "2"), [1.234, 2]),
        (("95%", "−1,5E-02", "1\xa0234,5"), [0.95, -0.015, 1234.5]),
    ],
)
def test_a_score_is_read_as_its_column_shows(cells, expected):
    assert scores(*cells) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "message"), [(("987", "1,234"), "line 3.*could be 1234 or 1.234"), (("nan",), "finite"), ("-", "finite")]
)
def test_a_doubtful_score_is_refused(cells, message):
    with pytest.raises(SameviewError, match=message):
        scores(*cells)


def test_no_score_replaces_another(images):
    start = "image0,image1,score\na/b.jpg,a-b.jpg,1\n"
    assert read_scores(table(start + "a-b.jpg,a/b.jpg,2\n")) == {frozenset(images[:2]): 1.5}
    with pytest.raises(SameviewError, match="lines 2 and 3: one pair has two scores"):
        read_scores(table(start + "a/b.jpg,a-b.jpg,2\n"))


@pytest.mark.parametrize("header", ["query,rank,image,probability,same", "image1,rank,image2,probability,same"])
def test_search_output_is_a_pair_list(header):
    paths = [str(picture(f"set/{name}").absolute()) for name in ("=a.jpg", "-b.jpg", "c\rd.jpg")]
    text = f"{header}\n'=a.jpg,1,./-b.jpg,0.9,1\n'=a.jpg,2,\"c\rd.jpg\",0.1,0\n"
    rows = read_image_rows(table(text), "image0", "image1")
    assert [[image.path for image in row] for row in rows] == [paths[:2], paths[::2]]


def test_folds_are_renumbered_and_never_left_blank():
    start = "image0,image1,fold\na,b,5\n"
    assert read_folds(table(start + "a,c,1.0\n")) == {2: 1, 3: 0}
    with pytest.raises(SameviewError, match="line 3: the fold is ''"):
        read_folds(table(start + "a,c,\n"))
