import re
from dataclasses import replace

import pytest

from captionplan.data.synthetic import KIND
from captionplan.experiments.evaluate import evaluate
from captionplan.inference.model import Model
from captionplan.inference.subjects import Stored
from captionplan.models.captions import Caption, PlanStep
from captionplan.models.drawing import Mark, plan_panel
from captionplan.models.request import Request
from captionplan.pages.cards import Backdrop
from captionplan.pages.gallery import gallery
from captionplan.vision.features import FeatureFile, write_features
from tests.samples import picture

NAME, REFERENCE = '<img src=x onerror="document.title=1"> & é', "</li><script>document.title=2</script> a dog"


@pytest.fixture(scope="module")
def awkward(dataset, tmp_path_factory):
    """The scenes with photos, and with markup in the last one's name and references."""
    folder = tmp_path_factory.mktemp("awkward")
    stored = [*map(dataset.stored, range(39)), replace(dataset.stored(39), id=NAME)]
    write_features(folder / "features.h5", KIND, stored)
    images = [*dataset.images[:39], replace(dataset.images[39], id=NAME, references=[REFERENCE] * 5)]
    replace(dataset, folder=folder, features=FeatureFile(folder / "features.h5"), images=images).save()
    for i, image in enumerate(stored):
        picture(i).save(folder / f"{image.id}.png")
    return folder


def test_two_runs_side_by_side_worst_first(cli, finished_run, compcap_run, awkward, tmp_path, visit):
    runs, out = ["--run", finished_run, "--run", compcap_run], tmp_path / "gallery.html"
    assert (
        cli("gallery", *runs, "--data", awkward, "--split", "test", "--photos", awkward, "--out", out).status
        == 0
    )
    page, records = visit(out), [evaluate([run], awkward) for run in (finished_run, compcap_run)]
    order = sorted(range(4), key=records[0].image_scores["CIDEr-D"].__getitem__)
    assert page.title() == "captionplan gallery"
    assert page.locator("h2").all_text_contents() == [records[0].captions[i]["image_id"] for i in order]
    assert page.locator(".references li").all_text_contents().count(REFERENCE) == 5
    assert page.locator(".caption").all_text_contents() == [
        r.captions[i]["caption"] for i in order for r in records
    ]
    assert page.locator(".score").all_text_contents() == [
        f"{record.image_scores['CIDEr-D'][i]:.0f}" for i in order for record in records
    ]
    left, right = (own.bounding_box() for own in page.locator("article").first.locator(".panel").all())
    assert (left["y"], left["x"] + left["width"] < right["x"]) == (right["y"], True)
    assert (page.locator("svg image").count(), page.locator(".tree").count()) == (4, 4)
    assert page.locator(".phrases li").count() == sum(len(entry["phrases"]) for entry in records[1].captions)


def test_a_plan_and_phrases_each_go_to_the_run_that_takes_them(finished_run, compcap_run, dataset, tmp_path):
    steering = Request.typed("kite #1", ["a hat, the beach"])
    gallery([finished_run, compcap_run], Stored(dataset, [38]), tmp_path / "g.html", 1, steering)
    page = (tmp_path / "g.html").read_text()
    assert all(part in page for part in ("<b>1. kite</b>", "<li>a hat</li>", "<li>the beach</li>"))
    assert all(
        part in page for part in ("steered by a typed plan", "a hat <span>typed</span>", 'class="legend"')
    )


def test_images_that_lack_a_planned_thing_are_named(finished_run, dataset, tmp_path):
    thing = KIND.best_label(dataset.stored(0), 0)
    gallery([finished_run], Stored(dataset, list(range(12))), tmp_path / "g.html", 12, Request.typed(thing))
    page = (tmp_path / "g.html").read_text()
    dropped = re.findall(r"scene\d+", re.search("Left out.*", page)[0])
    assert sorted(dropped + re.findall(r"<h2>(scene\d+)", page)) == [
        image.id for image in dataset.images[:12]
    ]


def test_a_step_is_linked_to_its_own_word_before_a_kindred_one(finished_run, dataset):
    predictor, made = (
        Model(finished_run),
        Caption(0, "a fruit stand with several food", [PlanStep("food")]),
    )
    panel = plan_panel(predictor.name, predictor.method.lexicon, dataset.stored(0), made)
    assert [word for word, mark in panel.words if mark == 0] == ["food"]


def test_labels_of_boxes_in_one_place_do_not_print_over_each_other():
    backdrop = Backdrop.of_regions([4, 3], [Mark(i, "teddy bear", [0.1, 0.1, 0.6, 0.6]) for i in range(3)])
    assert [y for _, _, y in backdrop.labels()] == [44, 58, 72]


def test_pointing_at_a_word_lights_its_box(finished_run, dataset, tmp_path, visit):
    gallery([finished_run], Stored(dataset, [38]), tmp_path / "g.html", 1, Request.typed(plan="2,0,1"))
    page = visit(tmp_path / "g.html")

    def lit():
        boxes = [page.locator(f".box.m{step}") for step in range(3)]
        return [box.evaluate("box => +getComputedStyle(box).fillOpacity > 0") for box in boxes]

    assert (page.locator(".badge").all_text_contents(), page.locator(".arrow").count()) == (
        ["1", "2", "3"],
        2,
    )
    assert lit() == [False] * 3
    word = page.locator(".word.m1")
    assert word.text_content() == KIND.best_label(dataset.stored(38), 0)
    word.hover()
    assert lit() == [False, True, False]
    page.locator(".box:not(.other)").last.hover()  # in its middle
    assert sum(lit()) == 1
    box, width = page.locator(".box.m1"), float(page.locator("svg").get_attribute("viewBox").split()[2])
    assert float(box.get_attribute("x")) / width == pytest.approx(dataset.stored(38).boxes[0, 0], abs=1e-3)


def test_a_regions_weights_are_over_its_own_labels(finished_run, dataset):
    predictor, image = Model(finished_run), dataset.stored(38)
    (described,) = predictor.predict(predictor.stored(dataset, [38]), Request.typed(plan="1"))
    (step,) = predictor.draw(described.picture, described.results[0]).steps
    own = [KIND.objects[i] for i in image.object_ids[1]] + [
        KIND.attributes[i] for i in image.attribute_ids[1]
    ]
    assert {word for word, _ in step.weights} <= set(own)
    assert 0.6 < sum(weight for _, weight in step.weights) <= 1.01


def test_a_gallery_says_what_it_leaves_out_and_what_the_model_has_seen(finished_run, scenes, tmp_path):
    for _ in range(2):  # it may replace its own page
        gallery([finished_run], Stored.of(scenes, split="train"), tmp_path / "g.html", 3)
    page = (tmp_path / "g.html").read_text()
    assert (page.count("<article"), "Only 3 of the 32" in page, "trained on 32 of them" in page) == (
        3,
        True,
        True,
    )
    assert not re.search(r'(?:src|href)="(?!data:|#)', page)
