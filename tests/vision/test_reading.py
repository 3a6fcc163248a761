import threading

import pytest
import torch

from captionplan.runtime.errors import InputError
from captionplan.vision import backbone as reading
from captionplan.vision.backbone import read_features
from tests.samples import picture
from tests.vision.quadrants import Quadrants

PHOTOS = {str(i): picture(i, (20 + i, 30)) for i in range(12)}


class Recording(Quadrants):
    batch_size = 2

    def __init__(self, wait=lambda: None):
        super().__init__(torch.device("cpu"))
        self.wait, self.seen = wait, []

    def shrink(self, photo):
        return photo.resize((2, 2))

    def read(self, photos):
        self.wait()
        self.seen += photos
        return super().read(photos)


def test_every_device_works_at_once_and_the_result_is_that_of_one():
    all_three = threading.Barrier(3, timeout=60)
    backbones = [Recording(all_three.wait) for _ in range(3)]
    shared, alone = list(read_features(backbones, PHOTOS)), list(read_features([Recording()], PHOTOS))
    assert [backbone.seen for backbone in backbones] == [
        ["0", "1", "6", "7"],
        ["2", "3", "8", "9"],
        ["4", "5", "10", "11"],
    ]
    assert [image.features.tolist() for image in shared] == [image.features.tolist() for image in alone]
    assert [(image.id, tuple(image.size)) for image in shared] == [(i, p.size) for i, p in PHOTOS.items()]


def test_each_photo_is_decoded_once_while_the_network_is_busy(monkeypatch):
    decoded, far_ahead = [], threading.Event()

    def decode(photo, whole):
        decoded.append(photo.size)
        if photo is PHOTOS["7"]:
            far_ahead.set()
        return photo

    def wait():
        assert far_ahead.wait(60)

    monkeypatch.setattr(reading, "read_photo", decode)
    assert len(list(read_features([Recording(wait)], PHOTOS))) == len(PHOTOS)
    assert sorted(decoded) == [photo.size for photo in PHOTOS.values()]


def test_an_unreadable_photo_raises_unless_someone_takes_note(tmp_path):
    photos, noted = {"gone": tmp_path / "gone.jpg", "here": picture()}, []
    with pytest.raises(InputError, match=r"gone\.jpg"):
        list(read_features([Recording()], photos))
    found = read_features([Recording()], photos, lambda name, fault: noted.append(name))
    assert ([image.id for image in found], noted) == (["here"], ["gone"])
