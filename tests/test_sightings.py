import pytest

from pipeline.datasets.best_crops import best_crops
from pipeline.datasets.sightings import Track, read_cameras
from pipeline.errors import SameviewError


def files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"never opened")
    return root


def manifest(root, header, *rows):
    files(root, *(row.split(",")[0] for row in rows))
    (root / "manifest.csv").write_text("\n".join([header, *rows]))
    return root


def read(source):
    return read_cameras(source, source)[0]


def summary(source):
    return [(track.name, len(track.crops), track.stamp) for track in read(source).tracks]


def test_a_track_is_timed_at_its_middle(tmp_path):
    manifest(tmp_path, "path,track,time", "c.jpg,7,20", "a.jpg,7,10", "b.jpg,7.0,11", "d.jpg,007,3", "e.jpg,007,N/A")
    assert summary(tmp_path) == summary(tmp_path / "manifest.csv") == [("007", 2, "3.000"), ("7", 3, "15.000")]
    assert read(tmp_path).tracks[1].crops == tuple(str(tmp_path / f"{name}.jpg") for name in "abc")


def test_other_programs_columns(tmp_path, caplog):
    rows = "a.jpg,1,04.03.2026,23:45:10", "b.jpg,1,04.03.2026,23:45:12", "c.jpg,-1,04.03.2026,23:45:12"
    assert summary(manifest(tmp_path, "File,Track ID,Date,Time", *rows)) == [("1", 2, "2026-03-04T23:45:11.000")]
    assert "line 4: no track" in caplog.text


def test_without_tracks_each_crop_is_one(tmp_path):
    expected = [("9.jpg", 1, ""), ("10.jpg", 1, "")]
    assert summary(files(tmp_path / "loose", "10.jpg", "9.jpg", "._9.jpg", "Thumbs.db")) == expected
    assert summary(manifest(tmp_path / "listed", "path", "10.jpg", "9.jpg")) == expected


def test_track_folders_keep_their_class_and_a_class_is_no_track(tmp_path, caplog):
    camera = read(files(tmp_path, "car/1/f10.jpg", "car/1/f9.jpg", "truck/1/f1.jpg", "bus/a.jpg", "bus/b.jpg"))
    assert [track.name for track in camera.tracks] == ["bus/a.jpg", "bus/b.jpg", "car/1", "truck/1"]
    assert camera.tracks[2].crops == (str(tmp_path / "car/1/f9.jpg"), str(tmp_path / "car/1/f10.jpg"))
    assert not camera.timed
    assert "not tracks" in caplog.text


def test_numbers_start_again_in_each_video(tmp_path):
    expected = [("am/1", 1, "08:00:00.000"), ("pm/1", 1, "16:00:00.000")]
    manifest(tmp_path / "folders/am", "path,track,time", "a.jpg,1,08:00:00")
    manifest(tmp_path / "folders/pm", "path,track,time", "a.jpg,1,16:00:00")
    manifest(tmp_path / "column", "path,track,time,video", "a.jpg,1,08:00:00,am", "b.jpg,1,16:00:00,pm")
    manifest(tmp_path / "pasted", "path,track,time", "am/1/a.jpg,1,08:00:00", "pm/1/a.jpg,1,16:00:00")
    assert [summary(tmp_path / name) for name in ("folders", "column", "pasted")] == [expected] * 3

    files(tmp_path, "folders/night/1/a.jpg")
    with pytest.raises(SameviewError, match=r"night has crops but no manifest"):
        read(tmp_path / "folders")


def test_times_on_one_side_only_are_reported(tmp_path, caplog):
    a, b, _ = read_cameras(manifest(tmp_path / "a", "path,time", "a.jpg,1"), files(tmp_path / "b", "a.jpg"))
    assert (a.timed, b.timed) == (True, False)
    assert "no travel times" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a.jpg,1,5", "b.jpg,,6"], "line 3: 'track' is empty"),
        (["a.jpg,1,5", "b.jpg,NaN,6"], "line 3: 'track' is empty"),
        (["a.jpg,1,5", "b.jpg,2,"], "line 3: track 2"),
        (["a.jpg,1,5", "a.jpg,2,6"], "line 3.*track 2.*line 2.*track 1"),
        (["am/a.jpg,1,5", "pm/a.jpg,1,900"], "line 3.*add a `video` column"),
        (["a.jpg,1,5,am", "b.jpg,2,50,am", "c.jpg,1,7,pm"], "line 4.*start again in each video"),
        ([], "holds no crops"),
    ],
)
def test_manifests_that_could_mislead_are_refused(tmp_path, rows, message):
    with pytest.raises(SameviewError, match=message):
        read(manifest(tmp_path, "path,track,time,video", *rows))


def test_best_crops_are_large_spread_and_not_at_the_ends(tmp_path):
    sizes = [900, 900, 100, 100, 100, 500, 520, 500, 0, 500, 500, 530, 500, 100, 500, 500, 540, 500, 900, 900]
    paths = [str(tmp_path / f"{place}.jpg") for place in range(len(sizes))]
    for place, size in enumerate(sizes):
        (tmp_path / f"{place}.jpg").write_bytes(bytes(size))
    assert best_crops(Track("1", tuple(paths)), 3) == (paths[6], paths[11], paths[16])
    for length in range(1, 21):
        assert len(set(best_crops(Track("1", tuple(paths[:length])), 4))) == min(length, 4)
