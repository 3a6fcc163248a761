"""A stored file that is not as it was written gives a message, and never other numbers."""

import json
import shutil
from contextlib import suppress

import pytest
import torch
from safetensors.torch import load_file, save_file

from captionplan.data.dataset import Dataset
from captionplan.data.synthetic import KIND
from captionplan.models.checkpoint import Checkpoint, save_exported
from captionplan.runtime.errors import InputError
from captionplan.training.run_folder import records_folder
from captionplan.vision.features import FeatureFile, write_features
from tests.samples import images


@pytest.fixture
def checkpoint(finished_run, tmp_path):
    return shutil.copy(finished_run / "scst" / "model.ckpt", tmp_path / "model.ckpt")


@pytest.fixture
def export(checkpoint, tmp_path):
    save_exported(tmp_path, Checkpoint.load(checkpoint).plain())
    return tmp_path / "model.safetensors"


def zero(path, start, count):
    content = bytearray(path.read_bytes())
    start = int(start * len(content)) if start >= 0 else len(content) + start
    content[start : start + count] = bytes(len(content[start : start + count]))
    path.write_bytes(content)


@pytest.mark.parametrize(("start", "count"), [(0.5, 2000), (0.8, 2000), (-2000, 2000), (0.5, 10**9)])
@pytest.mark.parametrize("which", ["checkpoint", "export"])
def test_zeroed_weights_are_refused(request, which, start, count):
    zero(path := request.getfixturevalue(which), start, count)
    with pytest.raises(InputError, match=r"damaged|not a whole"):
        Checkpoint.load(path)


def test_an_export_with_no_checksum_opens_unless_its_end_is_zeroed(export):
    stored = {name: tensor.clone() for name, tensor in load_file(export).items()}
    name = json.loads(export.with_name("config.json").read_text())["id"]
    save_file(stored, export, {"id": name})
    assert Checkpoint.load(export).id == name
    zero(export, -1001, 1001)
    with pytest.raises(InputError, match="damaged"):
        Checkpoint.load(export)


def test_a_checkpoint_has_checksums_though_the_process_has_switched_them_off(checkpoint):
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        Checkpoint.load(checkpoint).save(checkpoint)
    assert Checkpoint.load(checkpoint).stage == "scst"


@pytest.mark.parametrize(
    "key", ["id", "recipe", "recipe.model", "kind.source.name", "kind.width", "vocabulary", "cost", "seen"]
)
def test_a_key_that_an_export_lacks_or_has_wrong_is_named(export, key):
    path = export.with_name("config.json")
    config = inner = json.loads(path.read_text())
    *sections, last = key.split(".")
    for section in sections:
        inner = inner[section]
    for change in (lambda: inner.update({last: 1.5}), lambda: inner.pop(last)):
        change()
        path.write_text(json.dumps(config))
        with pytest.raises(InputError, match=rf"config\.json (is damaged \({key}|are of different)"):
            Checkpoint.load(export)


@pytest.mark.parametrize("key", ["fingerprint", "features", "vocabulary", "coverage"])
def test_a_key_that_a_dataset_lacks_or_has_wrong_is_named(scenes, tmp_path, key):
    path = shutil.copytree(scenes, tmp_path / "scenes") / "dataset.json"
    others = {name: value for name, value in json.loads(path.read_text()).items() if name != key}
    for manifest in (others, others | {key: 7}):
        path.write_text(json.dumps(manifest))
        with pytest.raises(InputError, match=rf"dataset\.json is damaged \({key}"):
            Dataset.load(path.parent)


def test_features_zeroed_anywhere_are_refused_or_read_as_written(tmp_path):
    def read():
        features = FeatureFile(path)
        return [
            [part.tobytes() for part in vars(features[row]).values() if hasattr(part, "tobytes")]
            for row in (0, 40, 69)
        ]

    write_features(path := tmp_path / "f.h5", KIND, images(70))
    whole, written = path.read_bytes(), read()
    for place in range(40):
        path.write_bytes(whole)
        zero(path, place / 40, 4096)
        with suppress(InputError):
            assert read() == written


def test_features_with_zeroed_strings_are_refused_where_hdf5_would_hang(tmp_path):
    write_features(path := tmp_path / "f.h5", KIND, images(70))
    whole = path.read_bytes()
    zero(path, whole.index(b"GCOL") + 200 - len(whole), 512)
    with pytest.raises(InputError, match="not a whole"):
        FeatureFile(path)


def test_large_features_are_read_through_once_and_again_when_touched(tmp_path, monkeypatch):
    monkeypatch.setattr("captionplan.vision.features.user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr("captionplan.vision.features.ALWAYS_CHECKED", 0)
    monkeypatch.setattr("captionplan.vision.features.BYTES_A_WRITE", 5000)
    write_features(path := tmp_path / "f.h5", KIND, images(70))
    FeatureFile(path)
    with monkeypatch.context() as patch:
        patch.delattr("captionplan.vision.features._fingerprint")
        assert len(FeatureFile(path)) == 70
    first = FeatureFile(path)[0].features.tobytes()
    path.write_bytes(path.read_bytes().replace(first, bytes(len(first))))
    with pytest.raises(InputError, match="damaged"):
        FeatureFile(path)


def test_nothing_is_written_in_hugging_faces_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    repository = tmp_path / "hub" / "models--me--mine"
    for folder in ("blobs", "snapshots/abc"):
        (repository / folder).mkdir(parents=True)
    (repository / "blobs" / "123").touch()
    (link := repository / "snapshots" / "abc" / "model.safetensors").symlink_to("../../blobs/123")
    assert records_folder(link).resolve() == tmp_path / "records"
