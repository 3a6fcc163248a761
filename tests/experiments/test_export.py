import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from safetensors.torch import load_file

import captionplan
from captionplan import shipped
from captionplan.models.checkpoint import Checkpoint
from captionplan.training.run_folder import find_checkpoint
from tests.samples import paint


@pytest.mark.parametrize("fixture", ["finished_run", "compcap_run"])
def test_an_export_writes_the_runs_captions_and_its_card_has_the_score(
    cli, scenes, tmp_path, request, fixture
):
    run = shutil.copytree(request.getfixturevalue(fixture), tmp_path / "run")
    shutil.rmtree(run / "records", ignore_errors=True)
    scores = json.loads(cli("evaluate", run, "--data", scenes, "--json").out)["scores"]
    out = tmp_path / "out"
    assert cli("export", run, "--out", out).status == 0
    assert sorted(path.name for path in out.iterdir()) == ["README.md", "config.json", "model.safetensors"]
    assert set(Checkpoint.load(find_checkpoint(run)).weights) <= set(load_file(out / "model.safetensors"))

    card = ModelCard.load(out / "README.md")
    assert card.data.pipeline_tag == "image-to-text"
    assert f"{scores['CIDEr-D']:.1f}" in card.text
    assert json.loads(cli("evaluate", out, "--data", scenes, "--json").out)["scores"] == scores
    assert cli("inspect", out).out == cli("inspect", find_checkpoint(run)).out
    assert "already exists" in cli("export", run, "--out", out).err


def assert_holds_no_training_data(out, run):
    tensors, own = load_file(out / "model.safetensors"), Checkpoint.load(find_checkpoint(run)).weights
    numbers = [own.flatten().tolist() for own in tensors.values() if not own.is_floating_point()]
    stored = {tuple(row[i : i + 5]) for row in numbers for i in range(len(row))}
    captions = own["planner.library.tokens"].tensor_split(own["planner.library.offsets"][1:-1].tolist())
    assert not stored & {tuple(caption[:5].tolist()) for caption in captions if len(caption) >= 5}
    assert tensors["planner.library.tokens"].numel() == tensors["planner.probe.anchors"].numel() == 0


def test_word_plans_are_exported_without_captions_or_photos_and_still_steer(cli, painter, tmp_path):
    assert cli("export", painter / "run", "--out", tmp_path / "a").status == 0
    assert_holds_no_training_data(tmp_path / "a", painter / "run")
    model, photos = captionplan.load(tmp_path / "a"), painter / "photos"
    results = model.caption(photos)
    for result in results:
        red = Path(result.image).name.startswith("red")
        assert ("dog" in result.caption, "boat" in result.caption) == (red, not red)
    steered = ["caption", photos / "red0.png", "--run", tmp_path / "a", "--json"]
    assert "zebra" in json.loads(cli(*steered, "--plan", "zebra").out)[0]["caption"]
    assert "dog" not in json.loads(cli(*steered, "--ban", "dog").out)[0]["caption"]
    assert cli(*steered, "--best", "2").status == 0
    assert cli("export", tmp_path / "a", "--out", tmp_path / "b").status == 0
    assert captionplan.load(tmp_path / "b").caption(photos) == results


def test_an_export_is_fine_tuned_on_a_dozen_photos_and_exported_again(cli, painter, tmp_path):
    start, tuned, out = (tmp_path / name for name in ("start", "tuned", "out"))
    paint(tmp_path / "mine", {"green": "A frog on the grass.", "yellow": "A duck near a boat."}, each=6)
    cli("export", painter / "run", "--out", start)
    short = ["planner.epochs=1", "planner.passes=5", "captioner.epochs=1", "captioner.passes=20"]
    assert cli("finetune", tmp_path / "mine", "--from", start, "--out", tuned, *short).status == 0
    assert cli("export", tuned, "--out", out).status == 0
    assert_holds_no_training_data(out, tuned)
    assert "photos" not in Checkpoint.load(find_checkpoint(out)).seen
    for model in map(captionplan.load, (tuned, out)):
        assert "frog" in model.caption(tmp_path / "mine" / "green0.png").caption
        assert "dog" in model.caption(painter / "photos" / "red0.png").caption


def test_the_card_claims_only_inherited_terms_and_nothing_names_its_maker(cli, finished_run, tmp_path):
    own = Checkpoint.load(find_checkpoint(finished_run))
    private = {"scoring": {"photos": "/home/ada/photos"}, "logging": {"project": "ada"}}
    replace(own, recipe=own.recipe | private).save(tmp_path / "own.ckpt")
    replace(own, cost=Checkpoint.load(shipped.path("hsplan")).cost + own.cost).save(tmp_path / "tuned.ckpt")
    for name, licence in (("own", "unknown"), ("tuned", "other")):
        assert cli("export", tmp_path / f"{name}.ckpt", "--out", tmp_path / name).status == 0
        card = ModelCard.load(tmp_path / name / "README.md")
        assert (card.data.license, "non-commercial" in card.text) == (licence, name == "tuned")
        assert "can repeat what it learnt" in card.text
    assert not re.search(r"\bada\b", (tmp_path / "own" / "config.json").read_text())


def test_a_part_of_an_export_is_refused(cli, finished_run, tmp_path):
    cli("export", finished_run, "--out", tmp_path / "a")
    cli("export", finished_run, "--out", tmp_path / "b", "--stage", "joint")
    (tmp_path / "b" / "config.json").replace(tmp_path / "a" / "config.json")
    assert "different models" in cli("inspect", tmp_path / "a").err
    assert "no config.json" in cli("inspect", tmp_path / "b").err
