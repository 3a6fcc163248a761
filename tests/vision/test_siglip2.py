import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, SiglipModel

from captionplan.vision.siglip2 import TextTower, VisionTower
from tests.samples import picture


@pytest.fixture
def in_fp32(monkeypatch):
    monkeypatch.setattr("captionplan.vision.siglip2.resolved", lambda *_: "fp32")


def test_the_towers_give_the_logits_of_transformers_whole_model(tiny_siglip, in_fp32):
    photos, texts = [picture(i, (56, 56)) for i in range(2)], ["A Dog", "a cat " * 40]
    text = TextTower(tiny_siglip)
    cosines = VisionTower(tiny_siglip).embed(photos) @ text.embed(texts).T

    tokenizer = AutoTokenizer.from_pretrained(tiny_siglip)
    tokens = tokenizer(["a dog", texts[1]], padding="max_length", truncation=True, max_length=64)
    pixels = torch.tensor(np.stack(photos)).permute(0, 3, 1, 2) / 127.5 - 1
    whole = SiglipModel.from_pretrained(tiny_siglip)(torch.tensor(tokens.input_ids), pixels)
    torch.testing.assert_close(text.logit_scale * cosines + text.logit_bias, whole.logits_per_image)


def test_a_window_is_pooled_from_its_own_patches_alone(tiny_siglip, in_fp32):
    tower = VisionTower(tiny_siglip)
    whole, patches = tower.encode([picture(0), picture(1)])
    inside = torch.arange(tower.grid**2) < torch.tensor([[tower.grid**2], [20]])
    pooled = tower.pool(patches, inside)
    torch.testing.assert_close(pooled[:, 0], whole)
    torch.testing.assert_close(pooled[:, 1:], tower.pool(patches[:, :20], inside[1:, :20]))


def test_cached_words_need_no_network(tiny_siglip):
    first = TextTower(tiny_siglip).embed_cached(["dog", "cat"])
    later = TextTower(tiny_siglip)
    assert torch.equal(later.embed_cached(["Cat", "dog", "dog"]), first[[1, 0, 0]])
    assert "_network" not in vars(later)
    torch.testing.assert_close(later.embed(["dog", "cat"]), first)
