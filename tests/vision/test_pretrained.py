"""Hugging Face's cache, as downloads leave it. The Hub itself is played by a folder."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch

from captionplan.data.synthetic import KIND
from captionplan.runtime.errors import InputError
from captionplan.runtime.storage import fingerprint
from captionplan.vision import pretrained
from captionplan.vision.catalogue import for_kind
from captionplan.vision.siglip2 import MODEL, TextTower, WindowSettings

REVISION = pretrained.PINNED[MODEL].revision


@pytest.fixture
def snapshot(tiny_siglip, tmp_path, monkeypatch):
    """With weights and no tokenizer."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    folder = tmp_path / f"models--{MODEL.replace('/', '--')}" / "snapshots" / REVISION
    shutil.copytree(tiny_siglip, folder, ignore=shutil.ignore_patterns("*token*"))

    def download(name, file, revision):
        assert (name, revision) == (MODEL, REVISION)
        source = Path(tiny_siglip, file)
        (folder / file).write_bytes(source.read_bytes() if source.exists() else b"{}")
        return str(folder / file)

    monkeypatch.setattr(pretrained, "hf_hub_download", download)
    return folder


def test_a_missing_tokenizer_is_fetched_at_the_pinned_revision(snapshot, tiny_siglip):
    pretrained.tokenizer(MODEL)
    assert torch.equal(TextTower(MODEL).embed(["dog", "cat"]), TextTower(tiny_siglip).embed(["dog", "cat"]))


def test_a_download_that_breaks_off_is_a_message(snapshot, monkeypatch):
    class RemoteProtocolError(Exception): ...

    def download(*_, **__):
        raise RemoteProtocolError("peer closed connection")

    monkeypatch.setattr(pretrained, "hf_hub_download", download)
    with pytest.raises(InputError, match=r"could not be downloaded.*peer closed"):
        TextTower(MODEL).embed_cached(["okapi"])


def test_a_folder_with_no_tokenizer_is_refused(snapshot):
    with pytest.raises(InputError, match=r"no tokenizer|damaged"):
        TextTower(str(snapshot)).embed(["dog"])


def test_weights_that_are_cut_short_are_named(snapshot):
    (snapshot / "model.safetensors").write_bytes((snapshot / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"damaged.*Delete .*models--google"):
        TextTower(MODEL)


def test_vectors_that_were_cached_wrongly_are_not_used(tiny_siglip):
    tower, file = TextTower(tiny_siglip), f"{fingerprint('a cat dog')}.npy"
    right = tower.embed(["a cat dog"])
    released = next(folder for folder in tower._cache.parents if folder.name == "text-vectors")
    for folder, wrong in ((released / tower._cache.name, -right), (tower._cache, 0 * right)):
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / file, wrong[0].numpy())
        assert torch.equal(tower.embed_cached(["a cat dog"]), right)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"model": "someone/else"}, "no folder"), ({"windows": "3"}, "windows is missing")],
)
def test_a_stored_kind_fetches_no_other_model_and_has_its_settings(snapshot, change, message):
    with pytest.raises(InputError, match=message):
        for_kind(replace(KIND, source={"name": "siglip2", **asdict(WindowSettings()), **change}))
