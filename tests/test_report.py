import base64
import csv
import io
from pathlib import Path

import lxml.html
import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score, roc_curve

from pipeline.reporting import metrics, report_page, tables
from pipeline.reporting.csv_text import csv_text
from pipeline.reporting.pages import thumbnail_url
from pipeline.reporting.plots import Plot
from tests.helpers import imports_of, ok, refused


def test_figures_on_known_distributions():
    kinds = np.tile([0, 1, 0, 2], 50_000)
    log_odds = 2 * np.random.default_rng(0).normal(np.where(kinds == 0, 1, -1))  # exact for these two normals
    found = metrics.figures(log_odds, kinds)
    expected = {"auc": 0.921, "eer": 0.159, "tar_at_1pct_far": 0.372, "calibration_error": 0}
    expected |= dict.fromkeys(("accuracy_positive", "accuracy_difficult", "accuracy_random"), 0.841)
    assert found == pytest.approx(expected, abs=0.01)
    assert metrics.figures(log_odds.round(), kinds)["auc"] == pytest.approx(roc_auc_score(kinds == 0, log_odds.round()))


def test_figures_that_too_few_pairs_support_are_blank():
    found = metrics.figures(np.arange(24.0), np.tile([0, 1, 0, 2], 6))
    assert {name for name, value in found.items() if value is not None} == {"accuracy_positive", "auc", "eer"}


def test_the_interval_resamples_vehicles_not_pairs():
    correct = (np.arange(2000) >= 400)[None]
    few, many = (metrics.intervals(correct, np.arange(2000)[:, None].repeat(2, 1) // n)[0] for n in (100, 1))
    assert many == pytest.approx([0.782, 0.818], abs=0.005)
    assert few == pytest.approx([0.62, 0.96], abs=0.04)
    assert metrics.intervals(np.ones((1, 10), bool), np.arange(20).reshape(10, 2))[0, 0] < 0.8


def test_a_flat_curve_gets_an_axis_from_zero():
    axes = Plot("", "", [], {0: np.array([[1, 100.0], [2, 100]])}, (4, 3)).figure().axes[0]
    assert axes.get_yticks()[:6].tolist() == [0, 20, 40, 60, 80, 100]


def test_the_roc_and_wilsons_interval_are_the_libraries():
    same = np.arange(200) % 3 == 0
    tied = np.random.default_rng(0).normal(same).round(1)
    np.testing.assert_allclose(metrics.roc(tied, same), roc_curve(same, tied, drop_intermediate=False)[:2])
    for right in (0, 17, 20):
        expected = binomtest(right, 20).proportion_ci(method="wilson")
        assert metrics.wilson_interval(np.array(right / 20), 20) == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize(("negatives", "lowest"), [(20, 5), (300, 1 / 3), (5000, 0.1)])
def test_the_roc_is_drawn_only_as_far_as_the_pairs_support(negatives, lowest):
    same = np.arange(2 * negatives) % 2 == 0
    curve = report_page.roc_curve(np.random.default_rng(0).normal(same), same)
    axes = Plot("", "", report_page.FALSE_ACCEPT_TICKS, {0: curve}, (4, 3)).figure().axes[0]
    assert axes.get_xlim() == pytest.approx((lowest, 100))


def test_line_breaks_in_a_name_survive_in_csv():
    lines = [["a\rb", 1], ["a\nb", 2], ["a\r\n", 3], ['a,"b', 4]]
    found = csv.reader(io.StringIO(csv_text(["name", "n"], lines), newline=""))
    assert [[name, int(n)] for name, n in list(found)[1:]] == lines


def test_formats_agree_and_keep_names_as_text(cache, model):
    assert "sameview train" in refused("report")
    ok("score", "--model", model, "--name", "a_b|50%&<i>")
    rows = ok("report", "--format", "json").json
    assert [float(row["accuracy"]) for row in ok("report", "--format", "csv").rows] == [r["accuracy"] for r in rows]
    names = {
        "table": "a_b|50%&<i>",
        "markdown": r"a\_b\|50%\&\<i\>",
        "latex": r"a\_b\textbar{}50\%\&\textless{}i\textgreater{}",
        "html": "a_b|50%&amp;&lt;i&gt;",
    }
    for form, name in names.items():
        text = ok("report", "--format", form).out
        assert all(part in text for part in (name, f"{100 * rows[1]['accuracy']:.1f}", "SYNTHETIC", "not filtered"))
        assert "may mix front and rear" in text
    broken = [row | {"head": "a\rb\n\nc", "remark": "is odd"} for row in rows]
    for form in ("table", "markdown", "latex"):
        assert tables.FORMATS[form](broken).count("a b  c") == len(rows) + 1
    ok("report", "--out", "table.tex")
    assert all(part in Path("table.tex").read_text() for part in (r"\begin{tabular}", r"\toprule"))
    assert not imports_of("report") & {"torch", "sklearn", "matplotlib"}


def test_html_stands_alone_and_shows_markup_as_text(cache, data):
    markup, manifest = "<img src=x onerror=alert(1)>'", data / "manifest.csv"
    for path in list(data.rglob("*.jpg")):
        path.rename(path.with_name(markup + path.name))
    manifest.write_text(manifest.read_text().replace("/", f"/{markup}"))
    ok("extract", data), ok("match"), ok("train", "--head", "boost-ksvd-paper")
    page = lxml.html.fromstring(ok("report", "--format", "html").out)
    assert markup in page.text_content()
    assert not page.xpath("//script | //*[@onerror]")
    assert all(link.startswith("data:image/") for _, _, link, _ in page.iterlinks())
    assert page.xpath("//meta[@name='generator']/@content") == ["sameview report"]
    assert "False accepts (%)" in page.xpath("//figure/svg//text/text()")
    captions = " ".join(page.xpath("//figcaption/text()"))
    assert all(word in captions for word in ("True accepts", "Zeros", "ratio", "Atoms", "Reconstructions"))


@pytest.mark.parametrize(("size", "shown"), [((1, 400), (1, 160)), ((2000, 1000), (160, 80)), ((30, 20), (30, 20))])
def test_a_thumbnail_of_any_shape(size, shown):
    Image.new("RGB", size).save("crop.jpg")
    encoded = thumbnail_url("crop.jpg", 160).partition(",")[2]
    assert Image.open(io.BytesIO(base64.b64decode(encoded))).size == shown
