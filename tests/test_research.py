"""Seeds, comparisons, the paper's tables, and a cache from Python."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import h5py
import lxml.html
import numpy as np
import pytest
from scipy.stats import binomtest

from pipeline import SameviewError, open_cache
from pipeline.cache.folder import Cache
from pipeline.heads.ratio import Ratio
from pipeline.protocol.pairs import POSITIVE, TRAIN
from pipeline.reporting.comparison import paired_difference
from pipeline.reporting.results import Result
from pipeline.stages import train
from pipeline.stages.results import average_seeds, save_result
from tests.helpers import ROOT, ok, refused

PCR = ["train", "--head", "pcr", "--option", "size=2"]
ODD_NAME = "[a]_b|50%&<i>#$^~\\{é车"


def keep(name, wrong_every, seed=0):
    """A row that is wrong on each nth pair."""
    run = Cache(Path("cache")).run()
    same = run.pairs["kind"][run.pairs["split"] != TRAIN] == POSITIVE
    right = np.arange(len(same)) % wrong_every != wrong_every - 1
    save_result(run, Result(name + f",seed={seed}" * bool(seed), "", np.where(same == right, 2.0, -2.0), seed=seed))
    return run


def easy_rows(*words):
    return {row["head"]: row for row in ok("report", "--format", "json", *words).json if row["split"] == "easy"}


def test_seeds_go_on_after_an_interruption(cache, monkeypatch):
    trained, fit = [], train._fit

    def interrupted(*given):
        trained.append(given[-1].seed)
        if len(trained) == 2:
            raise SameviewError("cut short")
        return fit(*given)

    monkeypatch.setattr(train, "_fit", interrupted)
    assert "cut short" in refused(*PCR, "--seeds", 3)
    assert "±" in ok(*PCR, "--seeds", 3, "--out", "first").out
    ok(*PCR, "--seed", 7), ok(*PCR, "--out", "plain")
    assert trained == [0, 1, 1, 2, 7, 0]
    assert {head: row["seeds"] for head, row in easy_rows().items()} == {"pcr,size=2": 3, "pcr,size=2,seed=7": 1}
    assert Path("first").read_bytes() == Path("plain").read_bytes()


class Started(Ratio):
    @dataclass(frozen=True)
    class Options:
        start: str = ""


@pytest.mark.parametrize("start, file", [("first", "first"), ("folder", "folder/model.safetensors")])
def test_seeds_are_trained_again_from_a_replaced_file(start, file, cache, monkeypatch):
    checkpoints = []
    monkeypatch.setattr(Started, "fit", lambda head, train, val, job: checkpoints.append(job.checkpoint))
    monkeypatch.setattr("pipeline.heads.ratio.Ratio", Started)
    Path("folder").mkdir()
    for content in ("old", "old", "new"):
        Path(file).write_text(content)
        ok("train", "--head", "ratio", "--option", f"start={start}", "--seeds", 1)
    assert len(checkpoints) == len(set(checkpoints)) == 2


def test_a_row_is_the_mean_and_deviation_of_its_seeds(cache):
    for seed in range(3):
        average_seeds(keep("drnet", seed + 2, seed), "drnet", [seed])
    each, mean = list(easy_rows("--each-seed").values()), easy_rows()["drnet"]
    accuracies = [row["accuracy"] for row in each]
    assert (mean["accuracy"], mean["accuracy_std"]) == pytest.approx((np.mean(accuracies), np.std(accuracies, ddof=1)))
    assert mean["accuracy_std"] > 0
    assert [(row["seeds"], row["accuracy_std"]) for row in each] == [(1, None)] * 3


def test_a_difference_is_real_only_beyond_chance():
    def outcomes(*wrong):
        return np.arange(1000) >= np.array(wrong)[:, None]

    apart = np.arange(1000)[:, None].repeat(2, 1)
    assert paired_difference(outcomes(200), outcomes(215), apart).real  # though their own intervals overlap
    assert not paired_difference(outcomes(200), outcomes(215), apart // 20).real  # all on one vehicle
    assert not paired_difference(outcomes(150, 200, 250), outcomes(215), apart).real  # within the seeds' spread
    handful = paired_difference(outcomes(0), outcomes(5), apart)
    assert (handful.real, handful.p) == (False, pytest.approx(binomtest(0, 5).pvalue, abs=0.015))
    alike = paired_difference(outcomes(9), outcomes(9), apart)
    assert (alike.difference, alike.p, alike.real) == (0, 1, False)


def test_compare_takes_the_reports_rows(cache):
    keep("drnet", 10**6), keep("ratio", 1)
    rows = ok("compare", "ratio", "DRnet", "--format", "json").json
    assert [(row["split"], row["difference"], row["real"]) for row in rows] == [("easy", -1, True), ("hard", -1, True)]
    for out in ("compared.txt", "compared.json") * 2:
        ok("compare", "ratio", "drnet", "--out", out)
    assert "name one of:\n  ratio\n  drnet" in refused("compare", "ratio", "fusion")
    assert "the same row" in refused("compare", "ratio", "ratio")


@pytest.fixture
def published(cache):
    rows = {"ratio": 2, "drnet": 10**6, "drnet-lg32": 3, "drnet-sp32": 2, "dcc,size=96": 4, f"external:{ODD_NAME}": 2}
    for name, wrong_every in (rows | {f"drnet:{ODD_NAME}": 2, f"dcc:{ODD_NAME}": 10**6}).items():
        keep(name, wrong_every)


def test_the_papers_tables(published):
    records = ok("report", "--paper", "--format", "json").json
    assert [(record["table"], record["data"], record["head"]) for record in records if record["hard_best"]] == [
        (1, "synthetic", "drnet"),
        (1, f"{ODD_NAME} → synthetic", "dcc"),
        (2, "synthetic", "drnet"),
        (3, "synthetic", "drnet-lg32"),
    ]
    assert records[0]["easy"] == easy_rows()["ratio"]["accuracy"]
    page = lxml.html.fromstring(ok("report", "--paper", "--format", "html").out)
    first = page.xpath("//table")[0]
    assert first.xpath(".//th/text()")[2:] == ["Match ratio", "DCC", "DRnet", f"external:{ODD_NAME}"]
    assert first.xpath(".//td[2]/text()") == ["Easy", "Hard"] * 2
    assert first.xpath(".//b/text()") == ["100.0"] * 4
    assert "dcc,size=96" in page.text_content()
    for form, best in {"table": "*100.0", "markdown": "**100.0**", "latex": r"\textbf{100.0}"}.items():
        assert ok("report", "--paper", "--format", form).out.count(best) == 6
    shutil.copytree("cache", "other")
    assert "synthetic (other)" in ok("report", "--paper", "--also", "other").out


def test_every_report_replaces_any_other(published):
    Path("out").write_text("\\begin{tabular}{lllr}\n\\hline\nhead & split & preset & pairs \\\\\n")
    for form in ("latex", "table", "markdown", "csv", "json", "html", "table"):
        ok("report", "--format", form, "--out", "out"), ok("report", "--paper", "--format", form, "--out", "out")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is absent")
def test_latex_compiles_alone_and_inside_a_document(published):
    ok("report", "--out", "report.tex"), ok("report", "--paper", "--out", "tables.tex")
    body = r"\input{tables} \input{report} \typeout{reached the end}"
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    for name in ("report", "tables", "paper"):
        done = subprocess.run(["pdflatex", "-halt-on-error", name], stdin=subprocess.DEVNULL, capture_output=True)
        assert done.returncode == 0, done.stdout
        assert b"reached the end" in done.stdout if name == "paper" else b"Overfull" not in done.stdout


@pytest.mark.skipif(not shutil.which("make"), reason="make is absent")
def test_make_tables_scores_the_other_sets_models():
    words = ["make", "-nf", ROOT / "Makefile", "-o", "install", "tables", "DATA=my VeRi", "CACHE=c"]
    alone, both = (subprocess.check_output(words + more, text=True) for more in ([], ["OTHER=wild"]))
    assert (alone.count(" train "), alone.count("--seeds 1"), alone.count(" score ")) == (8, 8, 0)
    assert (both.count(" train "), both.count(" score ")) == (16, 4)
    assert "--out 'c/other/models/dcc.safetensors'" in both
    assert "--model 'c/other/models/dcc.safetensors'" in both


def test_a_cache_from_python(cache, sample):
    keep("drnet", 3), keep("ratio", 2)
    opened = open_cache()
    drawn = [({row["image0"], row["image1"]}, row["same"] == "1", row["split"]) for row in ok("pairs", sample).rows]
    assert [({pair.image0, pair.image1}, pair.same, pair.split) for pair in opened.pairs()] == drawn
    assert opened.heads() == ["ratio", "drnet"]
    scores = opened.scores("drnet")
    assert {type(value) for value in scores[0]} == {str, int, bool, float}
    right = [(score.probability > 0.5) == score.same for score in scores if score.split == "easy"]
    assert np.mean(right) == easy_rows()["drnet"]["accuracy"]

    image = opened.images()[5]
    pooled = opened.features(image.path)["pooled"]
    stored = []
    for shard in Path("cache/features").rglob("*.h5"):
        with h5py.File(shard) as file:
            stored += list(file["pooled"])
    assert sum(np.array_equal(pooled, row) for row in stored) == 1
    assert np.array_equal(opened.features(shutil.copy(image.path, "copy.jpg"))["pooled"], pooled)
    assert not np.array_equal(opened.features(opened.images()[6].path)["pooled"], pooled)
    with pytest.raises(SameviewError, match="no features"):
        opened.features("absent.jpg")
    with pytest.raises(SameviewError, match="not ready"):
        open_cache("elsewhere")


def test_exported_scores_come_back_as_an_external_row(cache):
    keep("drnet", 7), keep("ratio", 2)
    assert len(ok("export").rows) == 2 * len(open_cache().scores("drnet"))
    ok("export", "--out", "scores.csv"), ok("export", "--head", "drnet", "--out", "scores.csv")
    ok("train", "--head", "external", "--from", "scores.csv")
    rows = easy_rows()
    assert rows["external:scores"]["accuracy"] == rows["drnet"]["accuracy"]
