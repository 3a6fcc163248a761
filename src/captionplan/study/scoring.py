"""Which metrics a study's records are to have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from captionplan.data.dataset import Dataset
from captionplan.data.record import Record
from captionplan.errors import InputError
from captionplan.metrics.catalogue import make_metric
from captionplan.metrics.sources import Sources, images_of, objects_fingerprint
from captionplan.study.spec import Which


@dataclass(frozen=True)
class Wanted:
    """On one dataset."""

    metrics: list[str]
    left_out: dict[str, str]  # with the reason
    objects: str | None  # their fingerprint, if a metric reads them

    def is_in(self, record: Record) -> bool:
        same_objects = self.objects in (None, record.dataset.get("objects"))
        return same_objects and set(self.metrics) <= set(record.metrics)


def wanted_by_dataset(
    metrics: Sequence[str], datasets: Mapping[Which, Dataset], split: str, sources: Sources
) -> dict[Which, Wanted]:
    """In a study of transfer, a metric may have what it needs for only one of the two datasets."""
    wanted = {which: _wanted(metrics, dataset, split, sources) for which, dataset in datasets.items()}
    for own in wanted.values():
        for name, reason in own.left_out.items():
            if not own.metrics or all(name in other.left_out for other in wanted.values()):
                raise InputError(reason)
    return wanted


def _wanted(metrics: Sequence[str], dataset: Dataset, split: str, sources: Sources) -> Wanted:
    images, left_out = images_of(dataset, dataset.split(split)), {}
    for name in metrics:
        metric = make_metric(name)
        try:
            images = sources.supply([metric], images)
        except InputError as error:
            left_out[name] = str(error)
    return Wanted([name for name in metrics if name not in left_out], left_out, objects_fingerprint(images))
