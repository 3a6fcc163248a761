from dataclasses import replace

import pytest

from captionplan.data.build import write_dataset
from captionplan.data.dataset import Dataset
from captionplan.data.readers import text_files
from captionplan.data.readers.text_files import read_unpaired
from captionplan.experiments.evaluate import measure_diversity
from captionplan.models.captions import Caption
from captionplan.runtime.errors import InputError
from captionplan.training.loading import load_method

WORDS = [["a", "dog", "runs"], ["two", "cats", "asleep"]]


@pytest.mark.parametrize(
    "content",
    [
        b"A dog runs.\nTwo cats, asleep\n",
        b"\xef\xbb\xbfA DOG RUNS\r\n\r\nTwo cats, asleep",
        b'caption,,\nA dog runs.,,\n,,\n"Two cats, asleep",,\n',
    ],
)
def test_text_is_read_as_people_save_it(tmp_path, content):
    (tmp_path / "text.txt").write_bytes(content)
    assert read_unpaired([tmp_path / "text.txt"]) == WORDS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no caption"),
        (b'[{"caption": "a dog"}]', "is JSON"),
        (b"image,caption\n1.jpg,a dog\n", "line 2: this has an image's name"),
        (b"7\ta dog runs\n", "second column"),
        ("a dog".encode("utf-16-le"), "not UTF-8"),
        (b"a dog\n" * 4, "at most 3"),
    ],
)
def test_other_files_are_refused(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(text_files, "MAX_CAPTIONS", 3)
    (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_unpaired([tmp_path / "text.txt"])


def test_text_changes_nothing_else_in_a_dataset(cli, scenes, dataset, tmp_path):
    rows = [f"{image.id},{image.split},{image.references[0]}\n" for image in dataset.images]
    (tmp_path / "captions.csv").write_text("image,split,caption\n" + "".join(rows))
    (tmp_path / "text.txt").write_text("A dog runs.\n")
    (tmp_path / "leak.txt").write_text(
        "\n".join(
            line
            for text in (dataset.images[dataset.split(split)[0]].references[0] for split in ("val", "test"))
            for line in (text, f'"{text.upper()}!"', text.replace(" ", "-", 1), text.replace(" ", " ,  "))
        )
    )
    command = ["prepare", "--captions", tmp_path / "captions.csv", "--features", scenes / "features.h5"]
    command += ["--out", tmp_path / "data", "--parser", "none", "--overwrite"]

    result = cli(*command, "--text", tmp_path / "text.txt", "--text", tmp_path / "leak.txt")
    assert "Dropped 8 of the text's 9 lines" in result.err
    with_text = Dataset.load(tmp_path / "data")
    assert (with_text.text.captions, with_text.text.read()) == (1, WORDS[:1])

    assert cli(*command).status == 0
    plain = Dataset.load(tmp_path / "data")
    assert (plain.text, plain.fingerprint) == (None, with_text.fingerprint)
    with pytest.raises(InputError, match="missing or has changed"):
        with_text.text.read()


def test_captions_with_no_spaces_are_learnt_by_character(dataset, tmp_path):
    images = [replace(image, references=["一只狗在草地上跑"]) for image in dataset.images]
    write_dataset(tmp_path, dataset.features, images, 1)
    assert set(Dataset.load(tmp_path).vocabulary.words[4:]) == set("一只狗在草地上跑")


def test_a_caption_from_the_text_is_not_novel(painter):
    model, dataset = load_method(painter / "run"), Dataset.load(painter / "data")
    texts = ["a zebra on the grass", "a dog on the grass", "a zebra near the beach", "a cat on a dog"]
    results = [[Caption(0, text)] for text in texts]
    assert measure_diversity(results, model, dataset, [0, 1, 2, 3])["novel"] == 0.5
