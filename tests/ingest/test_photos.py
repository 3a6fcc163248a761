import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from captionplan.errors import InputError
from captionplan.ingest.photos import find_photos, read_photo
from tests.samples import picture


def looks_like(path, expected):
    photo = read_photo(path)
    assert (photo.mode, photo.size) == ("RGB", expected.size)
    return np.abs(np.asarray(photo, float) - np.asarray(expected.convert("RGB"), float)).mean() < 8


def test_a_phone_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture().transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    assert looks_like(tmp_path / "a.jpg", picture())


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.jpg"), ("CMYK", "a.jpg"), ("P", "a.gif"), ("RGB", "a.heic")]
)
def test_other_modes_and_formats(tmp_path, mode, name):
    picture().convert(mode).save(tmp_path / name)
    assert looks_like(tmp_path / name, picture().convert(mode))


@pytest.mark.parametrize(("kind", "step"), [(np.uint16, 257), (np.int32, 257), (np.float32, 1 / 255)])
def test_deep_grey_is_scaled_not_clipped(tmp_path, kind, step):
    grey = ImageOps.autocontrast(picture().convert("L"))
    Image.fromarray(np.asarray(grey).astype(kind) * step).save(tmp_path / "a.tif")
    assert looks_like(tmp_path / "a.tif", grey)


def test_damaged_exif_is_ignored(tmp_path):
    picture().save(tmp_path / "a.png", exif=b"not what EXIF looks like")
    assert looks_like(tmp_path / "a.png", picture())


def test_a_name_that_cannot_be_stored_is_refused(tmp_path):
    with pytest.raises(InputError, match="renaming"):
        read_photo(tmp_path / "caf\udce9.jpg")


def test_linked_folders_are_followed_once(tmp_path):
    for name in ("photos", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere" / "a.jpg").touch()
    (tmp_path / "photos" / "trip").symlink_to("../elsewhere")
    (tmp_path / "photos" / "loop").symlink_to(".")
    assert list(find_photos(tmp_path / "photos")) == ["trip/a.jpg"]


def test_transparency_goes_on_white(tmp_path):
    Image.new("RGBA", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.png")
    assert looks_like(tmp_path / "a.png", Image.new("RGB", (8, 8), "white"))


def test_a_cut_photo_is_named(tmp_path):
    picture(size=(400, 400)).save(tmp_path / "a.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:1500])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        read_photo(tmp_path / "cut.jpg")


def test_stray_files_are_not_photos(tmp_path):
    for name in ("B.JPG", "trip/a.png", "notes.txt", "Thumbs.db", "._B.JPG", ".cache/c.jpg", "d.jpg/e.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_photos(tmp_path)) == ["B.JPG", "trip/a.png"]
