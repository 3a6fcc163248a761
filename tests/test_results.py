"""The committed results open, and the manual quotes them."""

import json
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest

from captionplan.experiments.record import Record, gather
from captionplan.experiments.score import score_files
from captionplan.experiments.tables import tables_of
from captionplan.training.recipes import load_recipe, stored_recipe

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results" / "flickr8k"
REFERENCES = {"flickr8k": "Flickr8k.token.txt", "coco-small": "captions.json"}
ON_SIGLIP = {
    "control",
    "regions",
    "siglip2",
    "wordplan",
    "held-out-words",
    "transfer",
}  # the studies in results.md
HEADLINES = {
    "hsplan": "models/hs-plan-with-scst",
    "transformer": "models/transformer-with-scst",
    "aoanet": "models/aoanet-with-scst",
    "updown": "models/up-down-with-scst",
    "compcap": "compcap/compcap",
}
WITH_CAPTIONS = HEADLINES | {model: f"models/{model}" for model in ("gcn-lstm", "sgae", "eta", "aat")}


def record_of(model):
    return Record.load(RESULTS / f"{WITH_CAPTIONS[model]}.seed-0.json")


def tables_in(page):
    """Each as rows of cells, the header first."""
    found = (table.splitlines() for table in re.findall(r"(?m)(?:^\|.*\n)+", page))
    return [
        [[cell.strip() for cell in line.split("|")[1:-1]] for line in (header, *rows)]
        for header, _, *rows in found
    ]


def abridged(table, header):
    """All of a report's rows under the manual's columns. A sweep has its CIDEr-D, with a column a point."""
    rows = [dict(zip(table.header, cells, strict=True)) for cells in table.cells]
    if table.placing.x is None:
        if not {"model", "CIDEr-D"} <= set(header) <= set(table.header):
            return None
        return [header, *([row[name] for name in header] for row in rows)]
    label = table.placing.x_label
    scores = {(row["model"], row[label]): row["CIDEr-D"] for row in rows}
    models, points = (dict.fromkeys(keys) for keys in zip(*scores, strict=True))
    return [[label, *points], *([model, *(scores[model, x] for x in points)] for model in models)]


@pytest.mark.parametrize("page", ["results.md", "results-papers.md"])
def test_the_manual_has_each_studys_table_once_and_no_other(page):
    records, manual = gather([RESULTS.parent]), (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert {(record.images, record.seen_images) for record in records} == {(1000, 0), (616, 0)}
    own = [r for r in records if r.placing and (r.placing.study in ON_SIGLIP) == (page == "results.md")]
    tables = [table for table in tables_of(own) if not table.quoted]
    shown = tables_in(manual)
    counts = {table.name: sum(own == abridged(table, own[0]) for own in shown) for table in tables}
    assert len(counts) == len(shown) >= 5
    assert counts == dict.fromkeys(counts, 1)


@pytest.mark.parametrize("model", HEADLINES)
def test_the_papers_results_have_the_headline_scores(model):
    record = record_of(model)
    row = " | ".join(f"{record.scores[name]:.1f}" for name in ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr-D"))
    assert row in (ROOT / "docs" / "results-papers.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("model", WITH_CAPTIONS)
def test_the_scores_are_of_the_recipes_that_ship(model):
    scored, recipe = stored_recipe(record_of(model).models[0]["recipe"]), load_recipe(f"{model}-flickr8k")
    assert replace(scored, logging=recipe.logging, backbone="owlvit") == recipe


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("dataset", "model"), [("flickr8k", "hsplan"), ("flickr8k", "wordplan"), ("coco-small", "wordplan")]
)
def test_the_model_card_has_the_shipped_models_scores(real_data, dataset, model):
    results = RESULTS.with_name(dataset) / "shipped" / f"{model}-from-photos.results.json"
    scores = score_files(real_data / dataset / REFERENCES[dataset], results).scores
    row = " | ".join(f"{scores[name]:.1f}" for name in ("BLEU-4", "ROUGE-L", "CIDEr-D"))
    assert row in (ROOT / "docs" / "model-card.md").read_text(encoding="utf-8")


@pytest.mark.real_data
@pytest.mark.parametrize("model", WITH_CAPTIONS)
def test_the_results_file_scores_what_its_record_says(real_data, model):
    results = json.loads((RESULTS / f"{model}.results.json").read_text())
    ids = [entry["image_id"] for entry in results]
    assert sorted(ids) == sorted((real_data / "flickr8k" / "Flickr_8k.testImages.txt").read_text().split())
    scores = score_files(
        real_data / "flickr8k" / "Flickr8k.token.txt", RESULTS / f"{model}.results.json"
    ).scores
    recorded = record_of(model).scores
    assert scores == pytest.approx({name: value for name, value in recorded.items() if name != "METEOR"})


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("dataset", "model", "row"),
    [
        *((dataset, "transformer-siglip2", "siglip2/transformer-with-scst") for dataset in REFERENCES),
        *((dataset, "hsplan-siglip2", "siglip2/hs-plan-with-scst") for dataset in REFERENCES),
        *(
            (dataset, "transformer-text", "wordplan/transformer-with-the-text-and-picking")
            for dataset in REFERENCES
        ),
        ("coco-small", "wordplan", "control/word-plans"),
        ("coco-small", "transformer-control", "control/control"),
        ("flickr8k", "wordplan", "wordplan/word-plans"),
        ("flickr8k", "hsplan-entities", "regions/true-prefix-plans"),
        ("flickr8k", "transformer-matched", "regions/transformer"),
    ],
)
def test_each_siglip_results_file_scores_what_its_record_says(real_data, dataset, model, row):
    folder = RESULTS.with_name(dataset)
    scored = score_files(real_data / dataset / REFERENCES[dataset], folder / f"{model}.results.json")
    record = Record.load(folder / f"{row}.seed-0.json")
    assert scored.images == record.images
    assert scored.scores["CIDEr-D"] == pytest.approx(record.scores["CIDEr-D"])


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("word plans", "coco-small/control/word-plans"),
        ("the same text and picking with no plan", "coco-small/control/control"),
        ("HS-PLAN with true plans", "flickr8k/regions/true-prefix-plans"),
        ("HS-PLAN with no plan", "flickr8k/regions/no-plan"),
        ("Transformer of HS-PLAN's width", "flickr8k/regions/transformer"),
    ],
)
def test_the_readme_has_each_models_mean_over_seeds(name, row):
    mean = fmean(Record.load(path).scores["CIDEr-D"] for path in RESULTS.parent.glob(f"{row}.seed-*"))
    cells = [f"{mean:.1f}" if row.startswith(dataset) else "" for dataset in ("coco-small", "flickr8k")]
    assert [name, *cells] in tables_in((ROOT / "README.md").read_text(encoding="utf-8"))[0]


def test_the_readmes_first_table_has_the_model_cards_scores_for_the_model_that_ships():
    readme, card = (
        tables_in((ROOT / page).read_text(encoding="utf-8")) for page in ("README.md", "docs/model-card.md")
    )
    scores = [row[-1] for table in card for row in table if row[0] == "`wordplan`"]
    assert ["the model that ships", *scores] in readme[0]
