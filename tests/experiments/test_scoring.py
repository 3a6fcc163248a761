from dataclasses import replace

import pytest

from captionplan.experiments.study.records import wanted_by_dataset
from captionplan.metrics.sources import Sources
from captionplan.runtime.errors import InputError
from tests.samples import objects_file


def test_a_second_dataset_that_has_no_objects_goes_without_chair(dataset, tmp_path):
    class Renamed:
        """The same features under other names."""

        kind, ids = dataset.features.kind, [f"other-{i}" for i in dataset.features.ids]

    images = [replace(image, id=f"other-{image.id}") for image in dataset.images]
    other, sources = replace(dataset, images=images, features=Renamed), Sources(tmp_path / "objects.csv")
    objects_file(sources.objects, dataset)
    wanted = wanted_by_dataset(["CIDEr-D", "CHAIR"], {"main": dataset, "other": other}, "test", sources)
    assert [own.metrics for own in wanted.values()] == [["CIDEr-D", "CHAIR"], ["CIDEr-D"]]
    with pytest.raises(InputError, match="lacks 4 of the 4 images"):
        wanted_by_dataset(["CIDEr-D", "CHAIR"], {"main": other}, "test", sources)
