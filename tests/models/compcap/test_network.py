import pytest
import torch

from captionplan.data.vocabulary import PAD
from captionplan.vision.features import only_regions
from tests.samples import compcap, images, regions


def phrases():
    """Over three words, so that many share a prefix. Some are empty."""
    words = torch.randint(4, 7, (60, 5), generator=torch.Generator().manual_seed(0))
    return words.masked_fill(torch.arange(5) >= torch.arange(60)[:, None] % 6, PAD), torch.arange(60) // 10


def figure_3(encoder, scene, words, image):
    """One phrase, a word at a time."""
    low = high = (torch.zeros(12), torch.zeros(12))
    seen = scene.regions[image][scene.mask[image]]
    for word in words[words != PAD]:
        low = encoder.attention_lstm(torch.cat([encoder.embedding(word), scene.whole[image], high[0]]), low)
        weights = (seen @ encoder.query(low[0]) / 12**0.5).softmax(dim=0)
        high = encoder.language_lstm(torch.cat([weights @ seen, low[0]]), high)
    return encoder.norm(high[0] if words[0] != PAD else encoder.nothing)


def test_sharing_prefixes_equals_reading_each_phrase_alone():
    connector, (words, image) = compcap(shortcuts=False).connector, phrases()
    scene, weights = connector.scene(regions()), list(connector.left.parameters())
    shared = connector.left(scene, words, image)
    alone = torch.stack([figure_3(connector.left, scene, *one) for one in zip(words, image, strict=True)])
    torch.testing.assert_close(shared, alone)
    gradients = [torch.autograd.grad(z[:, 0].sum(), weights, retain_graph=True) for z in (shared, alone)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_the_two_encoders_share_no_weights():
    connector = compcap().connector
    assert not set(connector.left.parameters()) & set(connector.right.parameters())


@pytest.mark.parametrize(
    "change", [lambda image: [image], lambda i: [only_regions(i, range(len(i.features))[::-1])]]
)
def test_companions_padding_and_the_order_of_regions_change_nothing(change):
    network, stored = compcap(), sorted(images(), key=lambda image: len(image.features))
    words, first = phrases()[0], torch.zeros(60, dtype=torch.long)

    def outputs(batch):
        complete = network.completeness(network.completeness.scene(batch), words, first)
        return network.phrases(batch)[0], complete

    torch.testing.assert_close(outputs(regions(change(stored[0]))), outputs(regions(stored)))
