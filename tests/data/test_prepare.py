import shutil

import numpy as np
import pytest

from captionplan.data.dataset import Dataset
from captionplan.data.prepare import ParsingOptions, prepare
from captionplan.data.synthetic import KIND
from captionplan.experiments.inspect import inspect
from captionplan.runtime.errors import InputError
from captionplan.vision.features import write_features
from tests.samples import images

CAPTIONS = ["A dog and a ball.", "A dog, a hat", "A zebra zebra", "A yak yak"]


def prepared(folder, captions=CAPTIONS, splits=((0, 1), (2,), (3,)), **options):
    folder.mkdir(exist_ok=True)
    write_features(folder / "features.h5", KIND, images(5))
    (folder / "tokens.txt").write_text("".join(f"scene{i:05d}.jpg#0\t{c}\n" for i, c in enumerate(captions)))
    lists = {name: folder / f"{name}.txt" for name in ("train", "val", "test")}
    for path, members in zip(lists.values(), splits, strict=True):
        path.write_text("".join(f"SCENE{i:05d}.JPG\n" for i in members))
    prepare(
        [folder / "tokens.txt"], folder / "features.h5", lists, folder / "out", **{"min_count": 2} | options
    )
    return Dataset.load(folder / "out")


def test_the_vocabulary_comes_from_training_and_references_stay_whole(tmp_path):
    dataset = prepared(tmp_path)
    assert dataset.vocabulary.words[4:] == ["a", "dog"]
    assert [(image.id, image.split, image.references) for image in dataset.images][1:3] == [
        ("scene00001.jpg", "train", ["A dog, a hat"]),
        ("scene00002.jpg", "val", ["A zebra zebra"]),
    ]


def test_test_captions_change_nothing_that_training_sees(tmp_path):
    a, b = prepared(tmp_path / "a"), prepared(tmp_path / "b", [*CAPTIONS[:3], "a hat hat kite ball ball"])
    assert (a.vocabulary.words, a.coverage) == (b.vocabulary.words, b.coverage)
    for caption in range(3):
        np.testing.assert_array_equal(a.tokens[caption], b.tokens[caption])
        np.testing.assert_array_equal(a.plans[caption], b.plans[caption])
    assert a.fingerprint != b.fingerprint


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"splits": ((0, 1), (2,), (3, 1))}, r"SCENE00001\.JPG is in both"),
        ({"splits": ((0, 1, 4), (2,), (3,))}, r"no captions: SCENE00004\.JPG\. Add --skip-missing"),
        ({"captions": CAPTIONS * 2, "splits": ((0, 7), (2,), (3,))}, r"no features in .*scene00007\.jpg"),
        ({"splits": ((0, 1), (), (3,))}, r"val\.txt lists none"),
        ({"min_count": 9}, "Lower --min-count"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, **changes)
    assert not (tmp_path / "out").exists()


def test_trees_in_any_order_find_their_captions_and_the_rest_are_counted(tmp_path):
    trees = tmp_path / "trees.txt"
    trees.write_text(
        "(NP (DT a) (NN yak) (NN yak))\n(NP (DT no) (NN caption))\n"
        "(NP (NP (DT a) (NN dog)) (CC and) (NP (DT a) (NN ball)))\n"
    )
    dataset = prepared(tmp_path / "a", min_count=1, parsing=ParsingOptions(trees=trees))
    assert dataset.parses[0] == ([(0, 2), (3, 5)], [(0, 2, 3, 5)])
    assert dataset.parses.usable.tolist() == [True, False, False, True]
    report = inspect(dataset.folder)["trees"]
    assert (report["unusable"], report["phrases"], report["train_rebuilt_whole"]) == (2, 2, 0.5)
    assert dataset.fingerprint == prepared(tmp_path / "b", min_count=1).fingerprint

    trees.write_text("(NP (DT no) (NN caption))")
    with pytest.raises(InputError, match="No caption has a tree"):
        prepared(tmp_path / "c", parsing=ParsingOptions(trees=trees))
    assert not (tmp_path / "c" / "out").exists()


def test_with_no_parser_at_hand_it_says_how_to_get_one(tmp_path, capsys):
    assert prepared(tmp_path).parses is None
    assert "--download-parser" in capsys.readouterr().err


def test_skip_missing_leaves_images_out(tmp_path):
    assert len(prepared(tmp_path, CAPTIONS * 2, ((0, 1, 7, 9), (2,), (3,)), skip_missing=True).images) == 4


def test_a_dataset_is_replaced_only_when_asked(tmp_path):
    prepared(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        prepared(tmp_path, min_count=1)
    assert "ball" in prepared(tmp_path, min_count=1, overwrite=True).vocabulary.words


def test_a_dataset_moves_with_its_features_and_notices_when_they_change(tmp_path):
    before = prepared(tmp_path / "a").fingerprint
    shutil.move(tmp_path / "a", tmp_path / "b")
    assert Dataset.load(tmp_path / "b" / "out").fingerprint == before
    write_features(tmp_path / "b" / "features.h5", KIND, images(5)[::-1])
    with pytest.raises(InputError, match="has changed"):
        Dataset.load(tmp_path / "b" / "out")
