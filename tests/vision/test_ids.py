import pytest

from captionplan.runtime.errors import InputError
from captionplan.vision.ids import IdIndex

IDS = ["trip/Dog.JPG", "391895", "a/1.png", "b/1.png", "007.jpg", "7.jpg", "caf\u00e9.jpg", "v1.2.jpg"]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("dog", "trip/Dog.JPG"),
        ("C:\\photos\\trip\\dog.jpeg", "trip/Dog.JPG"),
        ("val2014/COCO_val2014_000000391895.jpg", "391895"),
        ("B\\1.png", "b/1.png"),
        ("./a/1", "a/1.png"),
        ("007", "007.jpg"),
        ("7", "7.jpg"),
        ("cafe\u0301.jpg", "caf\u00e9.jpg"),
        ("v1.2", "v1.2.jpg"),
    ],
)
def test_an_id_is_found_however_it_is_written(asked, expected):
    assert IDS[IdIndex(IDS).find(asked)] == expected


def test_unknown_and_ambiguous_ids():
    assert IdIndex(IDS).find("dog.jpg.1") is None
    assert IdIndex(IDS).find("home/Dog.JPG") is None
    with pytest.raises(InputError, match=r"a/1\.png, b/1\.png"):
        IdIndex(IDS).find("1.png")
