import csv
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageFilter

from pipeline.datasets.sightings import read_cameras
from pipeline.datasets.video import Frame
from pipeline.errors import SameviewError
from pipeline.inference import crops
from tests.helpers import ROOT, ok, refused

WIDTH, HEIGHT, FRAMES = 160, 96, 40
RED, BLUE = (200, 40, 40), (40, 40, 200)
ROAD_CLIP = ROOT.parent / "shared" / "road-clip"


def box(frame):
    """The car's left, top, width and height. It is whole from frame 9 to frame 31."""
    return 6 * frame - 50, 20, 20, 32


def scene(frame):
    """A car that is red above and blue below, and fast enough to leave a box that is a frame late."""
    image = Image.new("RGB", (WIDTH, HEIGHT), (128, 128, 128))
    left, top, width, height = box(frame)
    image.paste(RED, (left, top, left + width, top + height // 2))
    image.paste(BLUE, (left, top + height // 2, left + width, top + height))
    return image


def film(path, draw=scene, milliseconds=lambda frame: 100 * (frame - 1), rotation=0, pixels="yuv420p", **colour):
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=options) as container:
        codec = "libx264rgb" if pixels == "rgb24" else "libx264"
        stream = container.add_stream(codec, 10, {"crf": "10", "g": "8", "bf": "2", "b_strategy": "0"} | colour)
        coder = stream.codec_context
        coder.width, coder.height = (HEIGHT, WIDTH) if rotation % 180 else (WIDTH, HEIGHT)
        coder.pix_fmt, coder.time_base = pixels, Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(1, FRAMES + 1):
            frame = av.VideoFrame.from_image(draw(number).rotate(-rotation, expand=True))
            frame = frame.reformat(format=pixels, dst_colorspace="ITU709" if colour else "ITU601")
            frame.pts, frame.time_base = milliseconds(number), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def mot_line(frame, track=7, place=None):
    left, top, width, height = place or box(frame)
    return f"{frame},{track},{left + 1},{top + 1},{width},{height},0.9,-1,-1,-1"


PASSING = [mot_line(frame) for frame in range(7, 35)]


def write(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("video") / "north_1.mp4")


@pytest.fixture
def tracks(tmp_path):
    return write(tmp_path / "tracks.txt", PASSING)


def rows_of(folder):
    with open(folder / "manifest.csv") as file:
        return [row | {"frame": int(row["path"][-11:-4])} for row in csv.DictReader(file)]


def cut(video, tracks, out, *options):
    ok("crops", video, tracks, "--out", out, *options)
    return rows_of(out)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*.*")}


def assert_whole_upright_cars(folder, count=5):
    rows = rows_of(folder)
    assert len(rows) == count
    for row in rows:
        crop = np.asarray(Image.open(folder / row["path"]), float)
        assert crop.shape == (32, 20, 3)
        assert np.abs(crop[3:12, 2:-2] - RED).mean() < 4
        assert np.abs(crop[20:-3, 2:-2] - BLUE).mean() < 4


def test_crops_are_whole_spread_and_timed(video, tracks, tmp_path):
    rows = cut(video, tracks, tmp_path / "out")
    assert_whole_upright_cars(tmp_path / "out")
    assert rows[-1]["frame"] - rows[0]["frame"] >= 14
    assert [row["time"] for row in rows] == [f"{(row['frame'] - 1) / 10:.3f}" for row in rows]
    rows = cut(video, tracks, tmp_path / "out", "--start", "2026-03-04T23:59:59+01:00")
    assert rows[-1]["time"] == f"2026-03-05T00:00:{(rows[-1]['frame'] - 11) / 10:06.3f}+01:00"


@pytest.mark.parametrize(
    "form",
    [
        {"rotation": 90},
        {"rotation": 180},
        {"rotation": 270},
        {"pixels": "yuv444p10le"},
        {"pixels": "yuvj420p"},
        {"pixels": "rgb24"},
        {"pixels": "yuv422p", "colorspace": "bt709"},
        {"colorspace": "bt709"},
    ],
    ids=str,
)
def test_any_rotation_or_colour_coding_gives_the_same_picture(tracks, tmp_path, form):
    cut(film(tmp_path / "v.mp4", **form), tracks, tmp_path / "out")
    assert_whole_upright_cars(tmp_path / "out")


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.ts"])
def test_times_come_from_the_timestamps(tracks, tmp_path, name):
    video = film(tmp_path / name, milliseconds=lambda frame: 5000 + 10 * frame**2)
    rows = cut(video, tracks, tmp_path / "out")
    assert [row["time"] for row in rows] == [f"{(row['frame'] ** 2 - 1) / 100:.3f}" for row in rows]
    assert_whole_upright_cars(tmp_path / "out")


def test_blurred_and_hidden_boxes_are_passed_over(tmp_path):
    video = film(tmp_path / "v.mp4", lambda frame: scene(frame).filter(ImageFilter.BoxBlur(3 * (frame % 2))))
    loose = [mot_line(frame, place=tuple(np.add(box(frame), (-4, -4, 8, 8)))) for frame in range(7, 35)]
    in_front = [mot_line(frame, -1, (box(frame)[0], 30, 20, 40)) for frame in range(7, 21)]
    rows = cut(video, write(tmp_path / "tracks.txt", loose + in_front), tmp_path / "out", "--count", "2")
    assert [row["frame"] in range(22, 32, 2) for row in rows] == [True, True]


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [line.replace(",", " ") for line in lines],
        lambda lines: [line.replace(",", ", ") for line in reversed(lines)],
        lambda lines: [";".join(f"{float(cell)}".replace(".", ",") for cell in line.split(",")) for line in lines],
        lambda lines: ["frame,id,bb_left,bb_top,bb_width,bb_height", "", *(line.rsplit(",", 4)[0] for line in lines)],
        lambda lines: lines + lines,
    ],
)
def test_forms_of_mot_text(video, tmp_path, change):
    cut(video, write(tmp_path / "tracks.txt", change(PASSING)), tmp_path / "out")
    assert_whole_upright_cars(tmp_path / "out")


def test_frames_counted_from_0_or_with_a_stride(video, tmp_path):
    from_0 = [mot_line(frame - 1, place=box(frame)) for frame in range(7, 35)]
    cut(video, write(tmp_path / "a.txt", [mot_line(0, -1, box(20)), *from_0]), tmp_path / "a")
    cut(video, write(tmp_path / "b.txt", from_0), tmp_path / "b", "--first-frame", "0")
    strided = write(tmp_path / "c.txt", [mot_line(frame, place=box(2 * frame)) for frame in range(4, 18)])
    cut(video, strided, tmp_path / "c", "--stride", "2")
    for name in "abc":
        assert_whole_upright_cars(tmp_path / name)


def test_a_forgotten_stride_is_noticed(video, tmp_path, monkeypatch):
    monkeypatch.setattr(crops, "LONG_VIDEO", FRAMES)
    assert "--stride N" in refused("crops", video, write(tmp_path / "t.txt", PASSING[:14]), "--out", tmp_path / "out")


@pytest.mark.parametrize("confidence", ["", " 0.9"])
def test_ultralytics_labels(video, tmp_path, confidence):
    for frame in range(9, 32):
        left, top, width, height = box(frame)
        car = f"2 {(left + width / 2) / WIDTH:g} {(top + height / 2) / HEIGHT:g} {width / WIDTH:g} {height / HEIGHT:g}"
        others = [f"2 0.5 0.8 0.1 0.1{confidence}", f"0 0.2 0.8 0.1 0.1{confidence} 8"]
        write(tmp_path / "labels" / f"north_1_{frame}.txt", [f"{car}{confidence} 7", *others])
    write(tmp_path / "labels" / "north_12.txt", ["2 0.5 0.5 0.5 0.5 9"])
    assert {row["track"] for row in cut(video, tmp_path, tmp_path / "out", "--classes", "2,7")} == {"7"}
    assert_whole_upright_cars(tmp_path / "out")
    absent = refused("crops", video, tmp_path, "--out", tmp_path / "other", "--classes", "7")
    assert "Choose from 0 (23 boxes), 2 (46 boxes)" in absent
    other = film(tmp_path / "south.mp4")
    assert "no files named south_<frame>.txt" in refused("crops", other, tmp_path, "--out", tmp_path / "other")


def test_a_detector_s_labels_are_refused(video, tmp_path):
    write(tmp_path / "labels" / "north_1_1.txt", ["2 0.5 0.5 0.5 0.5 0.8", "2 0.2 0.2 0.1 0.1 1"])
    assert "no box with a track" in refused("crops", video, tmp_path / "labels", "--out", tmp_path / "out")


def test_fragments_and_parked_cars_are_cut_but_not_counted(video, tmp_path):
    parked = [mot_line(frame, 8, (100 + frame % 2, 60, 20, 20)) for frame in range(1, 41)]
    tracks, out = write(tmp_path / "tracks.txt", [*PASSING, *parked, mot_line(3, 9, (10, 60, 20, 20))]), tmp_path / "o"
    assert {row["track"]: row["ignore"] for row in cut(video, tracks, out)} == {
        "7": "",
        "8": "never moves",
        "9": "fragment",
    }
    assert [track.name for track in read_cameras(out, out)[0].tracks] == ["7"]

    (out / "manifest.csv").write_text((out / "manifest.csv").read_text().replace("fragment", ""))
    cut(video, tracks, out)
    assert [track.name for track in read_cameras(out, out)[0].tracks] == ["9", "7"]
    assert "has been edited" in refused("crops", video, tracks, "--out", out, "--start", "60")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*PASSING, mot_line(41, place=box(20))], "line 29: this frame is past the end"),
        ([mot_line(frame, place=(10 * frame, 200, 50, 50)) for frame in range(1, 9)], "line 1: this box and 7 more"),
        ([*PASSING, mot_line(20, place=box(10))], "line 29: track 7 already has another box in this frame, on line 14"),
        ([*PASSING, "3,7,10,10,,20,1"], "line 29: '3,7,10,10,,20,1' is not frame,track"),
        ([*PASSING, "3,7,10,10,nan,20"], "line 29: the frame and the track must be whole numbers"),
        (["0.04,7,10,10,20,20"], "line 1: the frame and the track must be whole numbers"),
        (["frame,id,x1,y1,x2,y2", *PASSING], "line 1: 'frame,id,x1,y1,x2,y2' is not"),
        (["1,7,0.1,0.1,0.2,0.2"], "line 1: no box is larger than a pixel"),
        ([], "no box with a track"),
    ],
)
def test_tracks_that_do_not_fit_are_refused_before_any_work(video, tmp_path, lines, message):
    error = refused("crops", video, write(tmp_path / "bad.txt", lines), "--out", tmp_path / "out")
    assert "bad.txt" in error
    assert message in error
    assert not (tmp_path / "out").exists()


def test_only_a_video_file_opens(tracks, tmp_path):
    film(tmp_path / "part.ts")
    playlist = ["#EXTM3U", "#EXT-X-TARGETDURATION:4", "#EXTINF:4,", "part.ts", "#EXT-X-ENDLIST"]
    joined = ["ffconcat version 1.0", "file part.ts"]
    for name, lines in (("list.m3u8", playlist), ("joined.mp4", joined), ("empty.mp4", [])):
        assert "will not open" in refused("crops", write(tmp_path / name, lines), tracks, "--out", tmp_path / "out")
    assert "not a file" in refused("crops", f"concat:{tmp_path}/part.ts", tracks, "--out", tmp_path / "out")


def test_joined_recordings_are_refused(tmp_path):
    (tmp_path / "twice.ts").write_bytes(2 * film(tmp_path / "once.ts").read_bytes())
    late = write(tmp_path / "tracks.txt", [mot_line(60, place=box(20))])
    assert "timestamps go back" in refused("crops", tmp_path / "twice.ts", late, "--out", tmp_path / "out")


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv"])
def test_a_truncated_video_gives_what_it_has(tmp_path, name):
    video = film(tmp_path / name)
    with av.open(str(video)) as container:
        end = [packet.pos for packet in container.demux()][24] + 12
    video.write_bytes(video.read_bytes()[:end])
    tracks = write(tmp_path / "tracks.txt", [*PASSING[:12], *(mot_line(frame, 8, box(20)) for frame in (38, 39, 40))])
    notices = ok("crops", video, tracks, "--out", tmp_path / "out").err
    assert "truncated" in notices
    assert "track 8" in notices
    assert_whole_upright_cars(tmp_path / "out")


@pytest.mark.parametrize("name", ["v.mp4", "v.ts", "v.avi"])
def test_an_interrupted_run_goes_on_from_a_keyframe(tracks, tmp_path, monkeypatch, name):
    video, out = film(tmp_path / name), tmp_path / "out"
    cut(video, tracks, tmp_path / "whole")
    monkeypatch.setattr(crops, "KEYFRAMES_APART", 1)
    decoded, stop_at = [], 28

    def counted(number, *rest):
        if number == stop_at:
            raise KeyboardInterrupt
        decoded.append(number)
        return Frame(number, *rest)

    monkeypatch.setattr("pipeline.datasets.video.Frame", counted)
    refused("crops", video, tracks, "--out", out)
    with pytest.raises(SameviewError, match="has not finished"):
        read_cameras(out, out)
    decoded, stop_at = [], None
    rows = cut(video, tracks, out)
    assert decoded[0] > 8
    assert contents(out) == contents(tmp_path / "whole")

    decoded = []
    cut(video, tracks, out)
    assert not decoded
    (out / rows[0]["path"]).write_bytes(b"")
    cut(video, tracks, out)
    assert contents(out) == contents(tmp_path / "whole")


def test_a_folder_takes_one_video_and_nothing_in_it_is_replaced(video, tracks, tmp_path):
    cut(video, tracks, tmp_path / "ours")
    write(tmp_path / "theirs" / "manifest.csv", ["path,vehicle"])
    before = contents(tmp_path / "ours"), contents(tmp_path / "theirs")
    other = film(tmp_path / "other.mp4", lambda frame: scene(frame + 1))
    assert "another video" in refused("crops", other, tracks, "--out", tmp_path / "ours")
    assert "did not write" in refused("crops", video, tracks, "--out", tmp_path / "theirs")
    assert (contents(tmp_path / "ours"), contents(tmp_path / "theirs")) == before
    cut(video, tracks, tmp_path / "ours")


@pytest.mark.skipif(not ROAD_CLIP.exists(), reason="needs the road clip")
def test_the_road_clip_has_four_cars(tmp_path):
    cut(ROAD_CLIP / "car-detection.mp4", ROAD_CLIP / "tracks.txt", tmp_path)
    assert sorted(track.name for track in read_cameras(tmp_path, tmp_path)[0].tracks) == ["1", "2", "4", "5"]
