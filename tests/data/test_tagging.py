import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from captionplan.data.dataset import Dataset
from captionplan.data.prepare import prepare
from captionplan.data.synthetic import KIND, OBJECTS, scenes
from captionplan.data.tagging import noisy_or_loss
from captionplan.experiments.evaluate import evaluate
from captionplan.inference.model import Model
from captionplan.models.checkpoint import Checkpoint
from captionplan.runtime.errors import InputError
from captionplan.training.train import train
from captionplan.vision.features import FeatureFile, write_features
from tests.samples import quick_recipe

DRAWN = list(scenes(60, seed=0))
LABELS = ("object_ids", "object_scores", "attribute_ids", "attribute_scores")


def tagged(folder, captions=None, noise=False, **options):
    """The scenes with their labels hidden. The last ten are the test split."""
    rng, hidden = np.random.default_rng(0), []
    for scene in DRAWN:
        image = replace(scene.image, **{name: getattr(scene.image, name)[:, :0] for name in LABELS})
        hidden.append(replace(image, features=rng.normal(size=image.features.shape)) if noise else image)
    write_features(folder / "f.h5", replace(KIND, objects=[], attributes=[]), hidden)
    texts = {scene.image.id: scene.captions for scene in DRAWN} | (captions or {})
    (folder / "c.json").write_text(json.dumps(texts))
    (folder / "test").write_text("\n".join(list(texts)[-10:]))
    prepare([folder / "c.json"], folder / "f.h5", {"test": folder / "test"}, folder / "data", **options)
    return Dataset.load(folder / "data")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return tagged(tmp_path_factory.mktemp("tagged"))


def test_the_loss_is_the_noisy_or():
    logits, mentioned = torch.randn(3, 2), torch.tensor([[1.0, 0], [0, 1]])
    shown = torch.stack([1 - (1 - logits[:2].sigmoid()).prod(0), logits[2].sigmoid()])
    expected = torch.nn.functional.binary_cross_entropy(shown, mentioned, reduction="sum") / 2
    torch.testing.assert_close(noisy_or_loss(logits, torch.tensor([0, 0, 1]), mentioned), expected)


def test_a_few_dozen_images_teach_it_which_region_is_which(dataset):
    right = []
    for image in dataset.split("test"):
        truth, found = DRAWN[image].image.object_ids[:, 0], dataset.stored(image).object_ids[:, 0]
        for name, guess in zip((OBJECTS[i] for i in truth), found, strict=True):
            if name in dataset.features.kind.objects:
                right.append(dataset.features.kind.objects[guess] == name)
    assert len(right) > 20
    assert np.mean(right) > 0.6
    assert dataset.coverage.two_mentions > 0.8
    assert "red" in dataset.features.kind.attributes


def test_training_images_are_labelled_by_a_network_that_never_saw_them(tmp_path):
    dataset = tagged(tmp_path, noise=True)  # so that only memorising could get a label right

    def share_named(label):
        names = dataset.features.kind.objects
        pairs = [(label(i), " ".join(dataset.images[i].references)) for i in dataset.split("train")]
        return np.mean(
            [names[im.object_ids[im.object_scores[:, 0].argmax(), 0]] in text for im, text in pairs]
        )

    assert share_named(dataset.stored) < 0.4
    assert share_named(lambda i: dataset.features.tagger.label(dataset.stored(i))) > 0.5


def test_test_captions_do_not_reach_it(dataset, tmp_path):
    other = tagged(tmp_path, {scene.image.id: ["a zebra on the moon"] for scene in DRAWN[-10:]})
    assert other.features.tagger.fingerprint == dataset.features.tagger.fingerprint


def test_preparing_again_reuses_it_and_no_tagger_removes_it(tmp_path, capsys):
    first = tagged(tmp_path).fingerprint
    capsys.readouterr()
    assert tagged(tmp_path, overwrite=True).fingerprint == first
    assert "Fitting" not in capsys.readouterr().err
    assert not FeatureFile(tmp_path / "f.h5").kind.labelled
    assert tagged(tmp_path, overwrite=True, tagger=False).coverage is None
    assert not list(tmp_path.glob("data/tags-*"))
    with pytest.raises(InputError, match="with the tagger"):
        train(quick_recipe(), tmp_path / "data", tmp_path / "run")


def test_a_checkpoint_labels_new_regions_by_itself(dataset, tmp_path):
    train(quick_recipe(), dataset.folder, tmp_path / "run", through="captioner")
    alone = shutil.copy(tmp_path / "run" / "captioner" / "model.ckpt", tmp_path / "alone.ckpt")
    assert Checkpoint.load(alone).tagger.fingerprint == dataset.features.tagger.fingerprint
    bare = tagged(tmp_path, tagger=False)
    ids = [scene.image.id for scene in DRAWN[-10:]]
    predictor = Model(alone)
    ours, theirs = (
        list(predictor.predict(predictor.stored(data, data.find(ids)))) for data in (bare, dataset)
    )
    assert [own.results for own in ours] == [own.results for own in theirs]
    assert evaluate([alone], bare.folder).scores == evaluate([alone], dataset.folder).scores
