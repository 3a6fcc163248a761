"""Hugging Face's cache, as downloads leave it. The Hub itself is played by a folder."""

import hashlib
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import httpx
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open

from captionplan.data.synthetic import KIND
from captionplan.runtime.errors import InputError
from captionplan.runtime.storage import fingerprint
from captionplan.vision import pretrained
from captionplan.vision.catalogue import for_kind
from captionplan.vision.siglip2 import MODEL, TextTower, VisionTower, WindowSettings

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


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_first_photo_fetches_no_text_tower(snapshot, tiny_siglip, tmp_path, monkeypatch, is_whole):
    data, sent = (snapshot / "model.safetensors").read_bytes(), []
    (snapshot / "model.safetensors").unlink()
    with safe_open(Path(tiny_siglip, "model.safetensors"), "np") as file:
        kept = [file.get_tensor(name).tobytes() for name in file.offset_keys() if "text_model" not in name]

    def answer(request):
        start, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        sent.append(data[start : last + 1 - (not is_whole and len(sent) == 2)])
        return httpx.Response(206, content=sent[-1])

    pinned = pretrained.PINNED[MODEL]._replace(without_text=hashlib.sha256(b"".join(kept)).hexdigest())
    monkeypatch.setitem(pretrained.PINNED, MODEL, pinned)
    monkeypatch.setattr(
        pretrained, "get_session", lambda: httpx.Client(transport=httpx.MockTransport(answer))
    )
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    if not is_whole:
        with pytest.raises(InputError, match="not the pinned model"):
            VisionTower(MODEL)
        assert not list((tmp_path / "assets").rglob("*safetensors*"))
        return
    photos = [Image.new("RGB", (40, 30), "red")]
    torch.testing.assert_close(VisionTower(MODEL).embed(photos), VisionTower(tiny_siglip).embed(photos))
    assert TextTower(MODEL).logit_scale == TextTower(tiny_siglip).logit_scale
    assert sum(map(len, sent[2:])) == sum(map(len, kept)) < len(data)
    assert not (snapshot / "model.safetensors").exists()
