"""Every release opens what earlier ones stored. Never remake a fixture: add one for a new format."""

import json
import shutil
from pathlib import Path

import pytest

from pipeline.cache.folder import Cache
from pipeline.cache.state import write_state
from pipeline.heads.model import Model
from pipeline.protocol.pairs import TRAIN
from pipeline.stages.results import saved_results
from pipeline.stages.run_pairs import open_pairs
from tests.helpers import ROOT, ok


@pytest.fixture(params=["format-1.zip"], autouse=True)
def _unpacked(request, _own_folder):
    shutil.unpack_archive(ROOT / "tests/fixtures" / request.param)


def test_the_cache_is_whole_and_reports_the_same():
    assert "are whole" in ok("check").out
    expected = json.loads(Path("report.json").read_text())
    found = ok("report", "--format", "json").json
    assert [[row[key] for key in ("head", "split", "pairs", "accuracy")] for row in found] == expected


def test_the_models_score_the_same():
    cache = Cache(Path("cache"))
    run = cache.run()
    pairs, results = open_pairs(cache, run)[run.pairs["split"] != TRAIN], saved_results(run)
    assert len(results) == 3
    for result in results:
        model = Model.load(run.folder / f"{result.name}.safetensors")
        assert model.log_odds(pairs) == pytest.approx(result.log_odds, abs=1e-3)


def test_it_still_trains():
    assert "drnet" in ok("train", "--head", "drnet", "--option", "m=1", "--epochs", 1).out


def test_the_state_is_written_as_it_was(tmp_path):
    write_state(tmp_path, Cache(Path("cache")).state)
    assert json.loads(Path("sameview.json").read_text()) == json.loads(Path("cache/sameview.json").read_text())
