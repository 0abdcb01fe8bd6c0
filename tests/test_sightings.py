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


@pytest.mark.parametrize("folder", ["cars", "Motorbike", "SUV", "cam1", "video_2"])
def test_a_folder_of_many_vehicles_is_no_track(tmp_path, folder):
    files(tmp_path, f"{folder}/a.jpg", f"{folder}/b.jpg", "tram/a.jpg", "tram/b.jpg", "7/a.jpg", "7/b.jpg")
    assert sorted(len(track.crops) for track in read(tmp_path).tracks) == [1, 1, 1, 1, 2]


def test_one_folder_that_holds_every_crop_is_refused(tmp_path):
    with pytest.raises(SameviewError, match="one vehicle or many"):
        read(files(tmp_path, "morning/a.jpg", "morning/b.jpg"))


@pytest.mark.parametrize("day", ["2026-03-04", "20260304"])
def test_six_digits_beside_a_date_are_a_time_of_day(tmp_path, day):
    manifest(tmp_path, "path,date,time", f"a.jpg,{day},070150", f"b.jpg,{day},070210")
    assert [track.stamp for track in read(tmp_path).tracks] == ["2026-03-04T07:01:50.000", "2026-03-04T07:02:10.000"]


def test_unknown_columns_are_named_and_seconds_are_seconds(tmp_path, caplog):
    manifest(tmp_path, "path,vehicle_id,time_sec,lane", "a.jpg,1,70150,2", "b.jpg,1,70210,2")
    assert summary(tmp_path) == [("1", 2, "70180.000")]
    assert "did not use the columns lane." in caplog.text


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("path,date,time", ["a.jpg,2026-03-04,70150", "b.jpg,2026-03-04,70210"], "name its column `seconds`"),
        ("path,date,time", ["a.jpg,2026-03-04,86390", "b.jpg,2026-03-05,10"], "line 3.*its date is not that of"),
        ("path,car_no,time", ["a.jpg,1,5"], "no column 'track', but has 'car_no'"),
        ("path,track,time_ms", ["a.jpg,1,5"], "no column 'time', but has 'time_ms'"),
        ("path,vehicle", ["a.jpg,car", "b.jpg,car"], "named like a class"),
    ],
)
def test_columns_that_could_mislead_are_refused(tmp_path, header, rows, message):
    with pytest.raises(SameviewError, match=message):
        read(manifest(tmp_path, header, *rows))


def test_any_no_keeps_a_track(tmp_path):
    cells = "", "N", "FALSCH", "0.00", "nein", "Y", "WAHR", "parked"
    manifest(tmp_path, "path,track,ignore", *(f"{track}.jpg,{track},{cell}" for track, cell in enumerate(cells)))
    assert [track.name for track in read(tmp_path).tracks] == list("01234")


def test_manifests_are_found_at_any_depth(tmp_path):
    manifest(tmp_path / "2026-03-04/07/clip1", "path,track,time", "a.jpg,1,07:00:00")
    (tmp_path / "2026-03-04/circle").symlink_to(tmp_path)
    assert summary(tmp_path) == [("2026-03-04/07/clip1/1", 1, "07:00:00.000")]
    files(tmp_path, "2026-03-05/07/clip1/a.jpg")
    with pytest.raises(SameviewError, match="2026-03-05 has crops but no manifest"):
        read(tmp_path)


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
