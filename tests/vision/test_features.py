import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest

from captionplan.data.synthetic import KIND
from captionplan.runtime.errors import InputError
from captionplan.vision.features import COLUMNS, FeatureFile, write_features
from tests.samples import images


def test_ragged_images_come_back_as_written(tmp_path):
    written = images(150)  # more than one block of writes
    write_features(tmp_path / "f.h5", KIND, iter(written))
    features = FeatureFile(tmp_path / "f.h5")
    assert (features.kind, features.ids) == (KIND, [image.id for image in written])
    for row, image in enumerate(written):
        for name in COLUMNS:
            np.testing.assert_array_equal(getattr(features[row], name), getattr(image, name))


def test_features_may_have_no_labels(tmp_path):
    bare = [name for name in COLUMNS if name.startswith(("object", "attribute"))]
    written = [replace(image, **{name: getattr(image, name)[:, :0] for name in bare}) for image in images()]
    write_features(tmp_path / "f.h5", replace(KIND, objects=[], attributes=[]), written)
    features = FeatureFile(tmp_path / "f.h5")
    assert features[1].object_ids.shape == (len(written[1].features), 0)
    assert features.top_label_counts == {}


def test_an_open_file_can_go_to_a_spawned_worker(dataset):
    first = dataset.features[0]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dataset.features))[0].features, first.features)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def failing():
        yield from images(70)
        raise KeyboardInterrupt

    write_features(tmp_path / "f.h5", KIND, images(3))
    with pytest.raises(KeyboardInterrupt):
        write_features(tmp_path / "f.h5", KIND, failing())
    assert [path.name for path in tmp_path.iterdir()] == ["f.h5"]
    assert len(FeatureFile(tmp_path / "f.h5")) == 3


def test_a_newer_or_cut_file_is_refused(tmp_path):
    path = tmp_path / "f.h5"
    write_features(path, KIND, images(3))
    with h5py.File(path, "a") as file:
        file.attrs["version"] = 2
    with pytest.raises(InputError, match="Upgrade"):
        FeatureFile(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="not a whole"):
        FeatureFile(path)
