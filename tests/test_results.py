"""The committed results open, and the manual quotes them."""

import json
from pathlib import Path

import pytest

from captionplan.data.record import Record
from captionplan.pipeline.recipe import load_recipe, stored_recipe
from captionplan.pipeline.score import score

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results" / "flickr8k"


@pytest.mark.parametrize("path", sorted(RESULTS.glob("*.record.json")), ids=lambda path: path.name)
def test_the_manual_has_each_records_scores(path):
    record = Record.load(path)
    assert (record.split, record.images, record.seen_images) == ("test", 1000, 0)
    assert ("oracle" in path.name) == bool(record.oracle)
    row = " | ".join(
        f"{record.scores[name]:.1f}" for name in ("BLEU-1", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr-D")
    )
    (line,) = [line for line in (ROOT / "docs" / "results.md").read_text().splitlines() if row in line]
    assert ("oracle" in line) == bool(record.oracle)


@pytest.mark.parametrize("model", ["hsplan", "compcap"])
def test_the_shipped_recipe_is_the_one_that_was_scored(model):
    (scored,) = Record.load(RESULTS / f"{model}.record.json").models
    assert stored_recipe(scored["recipe"]) == load_recipe(f"{model}-flickr8k")


@pytest.mark.real_data
@pytest.mark.parametrize("model", ["hsplan", "compcap"])
def test_the_results_file_scores_what_its_record_says(real_data, model):
    results = json.loads((RESULTS / f"{model}.results.json").read_text())
    ids = [entry["image_id"] for entry in results]
    assert sorted(ids) == sorted((real_data / "flickr8k" / "Flickr_8k.testImages.txt").read_text().split())
    scores = score(real_data / "flickr8k" / "Flickr8k.token.txt", RESULTS / f"{model}.results.json").scores
    recorded = Record.load(RESULTS / f"{model}.record.json").scores
    assert scores == pytest.approx({name: value for name, value in recorded.items() if name != "METEOR"})
