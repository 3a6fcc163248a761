"""`train --init` on a dataset with new words and labels."""

from dataclasses import replace

import pytest
import torch

from captionplan.data.build import write_dataset
from captionplan.data.dataset import Dataset
from captionplan.data.synthetic import KIND
from captionplan.experiments.evaluate import evaluate
from captionplan.models.checkpoint import Checkpoint
from captionplan.training.run_folder import find_checkpoint
from captionplan.training.train import train
from captionplan.vision.features import FeatureFile, write_features
from tests.samples import quick_recipe


@pytest.fixture(scope="module")
def renamed(dataset, tmp_path_factory):
    """The scenes with "dog" called "okapi", and with the labels listed backwards."""
    folder, last = tmp_path_factory.mktemp("renamed"), len(KIND.objects) - 1
    kind = replace(KIND, objects=[name.replace("dog", "okapi") for name in reversed(KIND.objects)])
    stored = (replace(own, object_ids=last - own.object_ids) for own in map(dataset.stored, range(40)))
    write_features(folder / "features.h5", kind, stored)
    images = [
        replace(image, references=[text.replace("dog", "okapi") for text in image.references])
        for image in dataset.images
    ]
    write_dataset(folder, FeatureFile(folder / "features.h5"), images, 1)
    return folder


def test_every_word_label_and_weight_is_kept(finished_run, renamed, dataset, tmp_path, capsys):
    old = Checkpoint.load(find_checkpoint(finished_run))
    still = quick_recipe("pointer.lr=0", "captioner.lr=0")
    new = train(still, renamed, tmp_path, "captioner", init=finished_run)
    assert "and 1 new label. Training begins with pointer." in capsys.readouterr().err
    words, objects = len(old.vocabulary), len(KIND.objects)
    assert (new.vocabulary.words[:words], "okapi" in new.vocabulary.words) == (old.vocabulary.words, True)
    assert (new.kind.objects, new.kind.attributes) == ([*KIND.objects, "okapi"], KIND.attributes)
    for name, before in old.weights.items():
        after = new.weights[name]
        if name == "reconstruction.labels.embedding.weight":
            after = torch.cat([after[:objects], after[objects + 1 :]])
        assert torch.equal(after[: len(before)], before), name

    seen = new.view(Dataset.load(renamed))
    for image in range(40):
        was = KIND.best_label(dataset.stored(image), 0)
        assert new.kind.best_label(seen.stored(image), 0) == was.replace("dog", "okapi")
    assert evaluate([tmp_path], renamed, "val").images == 4


def test_training_that_ends_inside_its_warm_up_warns(scenes, tmp_path, capsys):
    for steps in (3, 50):
        train(
            quick_recipe(f"pointer.warmup_steps={steps}", "pointer.batch_size=8"),
            scenes,
            tmp_path / str(steps),
            "pointer",
        )
        assert ("ended after 4 steps, inside its warm-up" in capsys.readouterr().err) == (steps == 50)


def test_captions_that_name_no_label_draw_a_warning(cli, scenes, dataset, tmp_path):
    for caption, warns in (("Ein Hund läuft.", True), (None, False)):
        rows = [f"{image.id},{caption or image.references[0]}" for image in dataset.images]
        (tmp_path / "c.csv").write_text("\n".join(["image,caption", *rows]), encoding="utf-8")
        files = ["--captions", tmp_path / "c.csv", "--features", scenes / "features.h5", "--out", tmp_path]
        result = cli("prepare", *files, "--parser", "none", "--overwrite")
        assert ("only 0% of the training captions name" in result.err) == warns
