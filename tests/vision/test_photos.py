import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from captionplan.runtime.errors import InputError
from captionplan.vision.photos import find_photos, full_size, read_photo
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


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
@pytest.mark.parametrize("bits", [10, 12])
def test_fewer_bits_in_16_have_their_full_range(tmp_path, name, bits):
    grey = ImageOps.autocontrast(picture().convert("L"))
    Image.fromarray(np.asarray(grey).astype(np.uint16) << bits - 8).save(tmp_path / name)
    assert looks_like(tmp_path / name, grey)


def test_12_bit_colour_has_its_full_range(tmp_path):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    colour = ImageOps.autocontrast(picture())
    rows = b"".join(
        b"\0" + (row.astype(np.uint16) * 16).astype(">u2").tobytes() for row in np.asarray(colour)
    )
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", *colour.size, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    assert looks_like(tmp_path / "a.png", colour)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_value_that_is_not_finite_spoils_no_other(tmp_path, value):
    grey = ImageOps.autocontrast(picture().convert("L"))
    values = np.asarray(grey).astype(np.float32)
    values[0, 0] = value
    Image.fromarray(values).save(tmp_path / "a.tif")
    assert looks_like(tmp_path / "a.tif", grey)


@pytest.mark.parametrize(
    "mistyped", [(0x011A, 2, 4, b"abc\0"), (0x0131, 11, 1, b"\0\0\0?"), (0x0128, 2, 2, b"2\0\0\0")]
)
def test_a_mistyped_tag_does_not_hide_the_rotation(tmp_path, mistyped):
    tags = [(0x0112, 3, 1, b"\6\0\0\0"), mistyped]
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + b"".join(struct.pack("<HHI4s", *tag) for tag in tags) + bytes(4)
    picture().transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    assert looks_like(tmp_path / "a.jpg", picture())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_pillows(tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    picture().save(tmp_path / "a.png", exif=exif)
    assert (
        read_photo(tmp_path / "a.png").tobytes()
        == ImageOps.exif_transpose(Image.open(tmp_path / "a.png")).tobytes()
    )


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker(tmp_path, progressive):
    picture().save(tmp_path / "a.jpg", progressive=progressive)
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-2])
    assert read_photo(tmp_path / "b.jpg").tobytes() == read_photo(tmp_path / "a.jpg").tobytes()


def test_a_damaged_avif_is_named(tmp_path):
    picture().save(tmp_path / "a.avif")
    head, mark, pixels = (tmp_path / "a.avif").read_bytes().partition(b"mdat")
    (tmp_path / "a.avif").write_bytes(head + mark + bytes(len(pixels)))
    with pytest.raises(InputError, match=r"a\.avif"):
        read_photo(tmp_path / "a.avif")


def test_a_cameras_heif_is_in_a_servers_thumbnail_is_out_and_a_raw_file_is_counted(tmp_path, capsys):
    for name in ("DSC1.HIF", "DSC2.NEF", "@eaDir/DSC1.HIF/SYNOFILE_THUMB_M.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    assert list(find_photos(tmp_path)) == ["DSC1.HIF"]
    assert "DSC2.NEF" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.jpg", "RGB"),
        ("a.png", "RGBA"),
        ("a.png", "P"),
        ("a.png", "I;16"),
        ("a.tif", "RGB"),
        ("a.tif", "I;16B"),
    ],
)
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_large_photo_is_read_smaller_upright_and_with_its_size(
    tmp_path, monkeypatch, name, mode, orientation
):
    monkeypatch.setattr("captionplan.vision.photos.LARGE", 100 * 100)
    (exif := Image.Exif())[274] = orientation
    _in_mode(picture(size=(480, 320)), mode).save(tmp_path / name, exif=exif)
    small, whole = read_photo(tmp_path / name), read_photo(tmp_path / name, whole=True)
    assert (small.size, full_size(small)) == ((whole.width // 4, whole.height // 4), whole.size)
    assert np.abs(np.asarray(small, float) - np.asarray(whole.reduce(4))).mean() < 3


def _in_mode(photo, mode):
    if not mode.startswith("I;16"):
        return photo.convert(mode)
    grey = np.asarray(photo.convert("L"), np.uint16) * 251
    return Image.frombytes(mode, photo.size, grey.astype(">u2" if mode == "I;16B" else "<u2").tobytes())
