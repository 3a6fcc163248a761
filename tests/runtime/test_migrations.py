from dataclasses import asdict

import pytest
import torch

from captionplan import shipped
from captionplan.models.catalogue import MODELS
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.wordplan.settings import Tuning
from captionplan.runtime.errors import InputError
from captionplan.runtime.migrations import ADDED, up_to_date, without_added_keys
from captionplan.runtime.settings import flatten
from captionplan.runtime.storage import Format
from captionplan.training.loading import load_method
from captionplan.training.recipes import load_recipe


@pytest.mark.parametrize("model", MODELS)
def test_adding_keys_undoes_leaving_them_out(model):
    whole = load_recipe(f"{model}-tiny").whole()
    older = {"recipe": without_added_keys(whole)}
    assert "search" not in older["recipe"]["decoding"]
    up_to_date("checkpoint", 2, older)
    assert older["recipe"] == whole


def test_an_old_word_plan_model_keeps_its_numbers_when_a_default_changes(monkeypatch, tmp_path):
    assert ADDED["wordplan"]["model"]["tuning"].keys() == asdict(Tuning()).keys()
    stored = torch.load(shipped.path("wordplan"))
    del stored["recipe"]["model"]["tuning"]
    torch.save(stored, old := tmp_path / "old.ckpt")
    monkeypatch.setitem(ADDED["wordplan"]["model"]["tuning"], "support", 0.25)  # as if the default had moved
    assert load_method(old).network.tuning.support == 0.25 != Tuning().support


def test_a_new_word_plan_model_stores_its_numbers(painter):
    stored = flatten(torch.load(painter / "run" / "captioner" / "model.ckpt")["recipe"])
    assert stored["model.tuning.restated_penalty"] == Tuning().restated_penalty


def test_a_class_that_moved_is_found_under_its_stored_name(finished_run, tmp_path):
    stored = torch.load(finished_run / "scst" / "model.ckpt") | {"version": 1}
    stored["recipe"]["model"]["name"] = "captionplan.methods.hsplan.network:HSPlan"
    for key in ("tagger", "synonyms", "spellings"):
        del stored[key]
    torch.save(stored, tmp_path / "old.ckpt")
    assert type(load_method(tmp_path / "old.ckpt").network).__name__ == "HSPlan"
    assert Checkpoint.load(tmp_path / "old.ckpt").spellings == {}


def test_an_old_record_names_its_metrics():
    record = {"scores": {"BLEU-1": 1, "BLEU-4": 1, "CIDEr-D": 1}, "models": [{"parameters": None}]}
    up_to_date("record", 1, record)
    assert record["metrics"] == ["BLEU", "CIDEr-D"]


def test_a_later_version_is_refused(tmp_path):
    Format("record", 3).write_json(path := tmp_path / "record.json", {})
    with pytest.raises(InputError, match="Upgrade"):
        Format("record", 2).read_json(path)
