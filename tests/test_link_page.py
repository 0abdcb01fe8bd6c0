"""The study's page, in a real browser."""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline.datasets.sightings import Track
from pipeline.datasets.synthetic_study import Traffic
from pipeline.inference.link import link
from pipeline.reporting import study_page
from pipeline.reporting.study import links_csv
from pipeline.reporting.study_chart import chart
from tests.helpers import picture
from tests.link_stand_in import StandIn, cameras

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
HOSTILE = '=</script><img src=x onerror="window.ran=1">, é'


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a study's page. Any error in its script, or any request but for a local file, fails the test."""
    faults = []
    with browser.new_context(offline=True) as context:

        def visit(study):
            (path := Path("study.html").absolute()).write_text(study_page.page(study, path.parent))
            tab = context.new_page()
            tab.on("pageerror", lambda error: faults.append(error))
            tab.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
            tab.goto(path.as_uri())
            return tab

        yield visit
    assert faults == []


@pytest.fixture
def given():
    """The manifests of 25 vehicles that pass both cameras. One track's name tries to be code."""
    a, b = cameras(Traffic(share=1).times(25))
    for crop in Path().glob("*.jpg"):
        picture(crop)
    a.write_text(a.read_text().replace(",a0,", ',"{}",'.format(HOSTILE.replace('"', '""'))))
    return a, b


def saved(tab):
    with tab.expect_download() as download:
        tab.keyboard.press("s")
    return download.value.path()


def test_decisions_by_key_and_click_are_saved_honoured_and_kept(visit, given):
    study = link(StandIn(), *given)
    least_sure = sorted(study, key=lambda found: found.probability)
    tab = visit(study)
    assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for key in "aaur":
        tab.keyboard.press(key)
    tab.locator(".reject").nth(5).click()
    tab.reload()
    assert tab.inner_text("#tally") == "1 accepted, 2 rejected"

    reviewed = link(StandIn(), *given, reviewed=saved(tab))
    pairs = [(found.track0, found.track1) for found in least_sure]
    assert reviewed.decisions == {pairs[0]: True, pairs[1]: False, pairs[5]: False}
    assert {(found.track0, found.track1) for found in reviewed} == {*pairs} - {pairs[1], pairs[5]}
    assert link(StandIn(), *given, reviewed=saved(visit(reviewed))).decisions == reviewed.decisions


def test_a_name_stays_text_in_the_page_and_in_spreadsheets(visit, given):
    study = link(StandIn(), *given)
    tab, text = visit(study), ""
    for _ in study:
        text += tab.inner_text(".current")
        tab.keyboard.press("a")
    assert HOSTILE in text
    assert tab.evaluate("window.ran") is None
    file = saved(tab)
    assert "\"'=</script>" in file.read_text()
    assert "\"'=</script>" in links_csv(study)
    assert len(link(StandIn(), *given, reviewed=file).decisions) == 25


def test_decisions_on_oddly_named_track_folders_are_read_back(visit):
    for camera in "ab":
        for vehicle, name in enumerate(["caf\udce9", "caf\udce8", " 7 "]):
            picture(f"{camera}\udce9/{name}/{vehicle}-{camera}.jpg", seed=vehicle)
    given = "a\udce9", "b\udce9"
    tab = visit(link(StandIn(noise=0), *given))
    for key in "aaa":
        tab.keyboard.press(key)
    decisions = link(StandIn(noise=0), *given, reviewed=saved(tab)).decisions
    assert decisions == {(name, name): True for name in (r"caf\xe9", r"caf\xe8", " 7 ")}


def test_the_chart_keeps_the_band_of_an_interval_before_an_empty_one():
    times = np.array([[0.0, 100, 200, 880], [40, 150, 280, 950]])
    study = link(StandIn(noise=0), *cameras(times))
    assert [row.links for row in study.intervals] == [4, 0]
    grey = np.asarray(Image.open(io.BytesIO(chart(study))).convert("L"))
    assert (grey == 224).mean() > 0.05


def test_a_large_page_draws_few_links_and_finds_the_crops_left_outside(visit, given, monkeypatch):
    monkeypatch.setattr(study_page, "MOST_INSIDE", 10)
    study = link(StandIn(), *given)
    a, b = study.cameras
    many = [Track(str(number), a.tracks[number % 25].crops, a.tracks[0].time) for number in range(2000)]
    links = [replace(study.links[0], track0=track.name, track1=track.name) for track in many]
    tab = visit(replace(study, links=links, near_misses=[], cameras=(replace(a, tracks=many), replace(b, tracks=many))))
    tab.click("#next")
    assert (tab.locator(".pair").count(), tab.inner_text("#place")) == (20, "21 to 40 of 2000")
    for image in tab.locator(".pair img").all()[:2]:
        assert image.evaluate("image => image.decode().then(() => image.src)").startswith("file:")
