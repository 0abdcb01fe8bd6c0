from pathlib import Path

import pytest

from pipeline.datasets.layouts import read_dataset
from pipeline.errors import SameviewError
from tests.helpers import ok, picture, refused


def labels(data):
    return {Path(record.path).name: record[1:6] for record in read_dataset(Path(data)).records}


def xml(path, items):
    rows = ("<Item " + " ".join(f'{key}="{value}"' for key, value in item.items()) + " />" for item in items)
    lines = ['<?xml version="1.0" encoding="gb2312" ?>', "<TrainingImages><Items>", *rows, "</Items></TrainingImages>"]
    Path(path).write_bytes("\r\n".join(lines).encode("gb2312"))


def veri(root, vehicles=20):
    """Each vehicle from the front and from the side, by two cameras. Every fifth is a truck."""
    items, views = [], []
    for vehicle in range(vehicles):
        for camera, view in ((1, 0), (2, 0), (1, 2), (2, 2)):
            name = picture(f"{root}/image_test/{vehicle:04}_c00{camera}_0000000{view}_0.jpg").name
            kind = 8 if vehicle % 5 == 4 else 1
            items.append({"imageName": name, "vehicleID": f"{vehicle:04}", "colorID": 7, "typeID": kind})
            views.append(f"VeRi/image_test/{name} {'-1 ' * 40}{view}")
    xml(f"{root}/test_label.xml", items[:-1])
    Path(f"{root}/keypoint_test.txt").write_text("\n".join(views[1:] + views[1:3]))


def test_veri_in_part_and_two_folders_down():
    veri("download/a/VeRi")
    found = labels("download")
    assert read_dataset(Path("download")).layout == "VeRi-776"
    assert found["0004_c002_00000002_0.jpg"] == ("0004", "c002", "truck", "white", "left")
    assert found["0000_c001_00000000_0.jpg"] == ("0000", "c001", "sedan", "white", "")
    assert found["0019_c002_00000002_0.jpg"] == ("0019", "c002", "", "", "left")


def test_veri_counts_queries_once_and_tests_on_front_or_rear():
    veri("VeRi")
    Path("VeRi/image_query").mkdir()
    name = "0001_c001_00000000_0.jpg"
    Path("VeRi/image_query", name).write_bytes(Path("VeRi/image_test", name).read_bytes())
    done = ok("pairs", "VeRi")
    assert "80 images, 20 vehicles, 2 cameras; types: sedan 16, truck 4; 1 exact copies" in done.err
    tested = [row[side] for row in done.rows if row["split"] != "train" for side in ("image0", "image1")]
    assert {path[-14:] for path in tested} == {"00000000_0.jpg"}
    assert {int(Path(row["image0"]).name[:4]) % 5 for row in done.rows if row["split"] == "hard"} == {4}


def test_veri_figures_stand_beside_the_papers(weights):
    veri("VeRi", 15)
    ok("extract", "VeRi", "--preset", "dense", "--weights", weights)
    ok("match")
    assert "quoted from DRnet's paper" in ok("train", "--head", "ratio").out
    rows = ok("report", "--format", "json").json
    assert {row["split"]: row["paper_accuracy"] for row in rows} == {"val": None, "easy": 0.5852, "hard": 0.6564}


def test_cut_off_label_file_is_named():
    veri("VeRi", 2)
    path = Path("VeRi/test_label.xml")
    path.write_bytes(path.read_bytes()[:200])
    assert "test_label.xml is not well-formed" in refused("pairs", "VeRi")


@pytest.mark.parametrize("separator", ";,\t")
@pytest.mark.parametrize("header", ["id/image;Camera ID;Time;Model;Type;Color\n", "a;b;c;d;e;f\n", ""])
def test_veri_wild(header, separator):
    picture("wild/images/00007/000001.jpg"), picture("wild/images/00008/000002.jpg")
    Path("wild/train_test_split").mkdir()
    rows = "00007/000001;12;t;m;SUV;Red\n00008/000002;3;t;m; small-sized truck;blue\n"
    Path("wild/train_test_split/vehicle_info.txt").write_text((header + rows).replace(";", separator))
    assert labels("wild") == {
        "000001.jpg": ("00007", "12", "suv", "red", ""),
        "000002.jpg": ("00008", "3", "small-sized truck", "blue", ""),
    }


def test_veri_wild_labels_go_by_the_header_or_are_refused():
    picture("wild/images/00007/000001.jpg")
    (path := Path("wild/train_test_split/vehicle_info.txt")).parent.mkdir()
    path.write_text('Color;Type;id/image;Camera ID\n"red";"SUV";"00007/000001";"12"\n')
    assert labels("wild") == {"000001.jpg": ("00007", "12", "suv", "red", "")}
    path.write_text("red;SUV;00007/000001;12\n")
    assert "no rows of labels" in refused("pairs", "wild")


def test_veri_wild_lists_give_cameras_but_not_vehicles():
    picture("wild/images/00007/000001.jpg")
    Path("wild/train_test_split").mkdir()
    Path("wild/train_test_split/train_list_start0.txt").write_text("00007/000001.jpg 0 12\n")
    assert labels("wild") == {"000001.jpg": ("00007", "12", "", "", "")}


def test_cityflow_names_what_has_no_label():
    picture("city/image_train/000001.jpg"), picture("city/image_train/000002.jpg")
    xml("city/train_label.xml", [{"imageName": "000001.jpg", "vehicleID": "0269", "cameraID": "c026"}])
    assert labels("city") == {"000001.jpg": ("0269", "c026", "", "", "")}
    assert [Path(path).name for path in read_dataset(Path("city")).left_out] == ["000002.jpg"]


def test_vehicle_id():
    picture("set/image/0000001.jpg")
    Path("set/attribute").mkdir()
    Path("set/attribute/img2vid.txt").write_text("0000001 007\r\n0000002 7\r\n")
    assert labels("set") == {"0000001.jpg": ("007", "", "", "", "")}


def test_open_set_numbers_repeat_across_types():
    picture("set/images/train/car_1_cam1.jpg"), picture("set/images/test/bus_1_cam2.jpg")
    assert {found[:3] for found in labels("set").values()} == {("car_1", "cam1", "car"), ("bus_1", "cam2", "bus")}


def test_folder_per_vehicle_reads_images_and_ignores_junk():
    for name in ("007/a.JPG", "007/b.jpeg", "7/c.png", "7/d, é.webp"):
        picture(f"set/{name}")
    for name in ("007/._a.jpg", "007/.DS_Store", "7/Thumbs.db"):
        Path("set", name).write_text("junk")
    vehicles = {name: found[0] for name, found in labels("set").items()}
    assert vehicles == {"a.JPG": "007", "b.jpeg": "007", "c.png": "7", "d, é.webp": "7"}


@pytest.mark.parametrize(("data", "message"), [("absent", "does not exist"), ("flat", "manifest.csv")])
def test_no_data_set(data, message):
    picture("flat/a.jpg")
    with pytest.raises(SameviewError, match=message):
        read_dataset(Path(data))


def test_two_data_sets_in_one_folder_are_not_guessed_between():
    veri("both/a", 1), veri("both/b", 1)
    assert "several data sets" in refused("pairs", "both")


@pytest.mark.parametrize("camera", ["camID", "cam_id"])
def test_other_names_in_xml(camera, caplog):
    picture("set/image_test/1_0.jpg")
    xml("set/test_label.xml", [{"imageName": "1_0.jpg", "vehicleID": 1, camera: "c001", "weather": "rain"}])
    assert labels("set") == {"1_0.jpg": ("1", "c001", "", "", "")}
    assert "did not use the attributes weather." in caplog.text


def test_vehicle_id_models_and_colours():
    picture("set/image/1.jpg"), picture("set/image/2.jpg")
    Path("set/attribute").mkdir()
    for name, text in {"img2vid": "1 7\n2 8\n", "model_attr": "7 120\n8 3\n", "color_attr": "7 0\n"}.items():
        Path(f"set/attribute/{name}.txt").write_text(text)
    assert labels("set") == {"1.jpg": ("7", "", "120", "0", ""), "2.jpg": ("8", "", "3", "", "")}


def test_a_video_is_called_one():
    import av

    with av.open("road.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 25, width=32, height=32)
        video.mux(stream.encode(av.VideoFrame(32, 32, "yuv420p")) + stream.encode())
    assert "road.mp4 is a video" in refused("pairs", "road.mp4")
