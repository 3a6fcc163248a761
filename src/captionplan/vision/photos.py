"""Finding photos in a folder, and reading each as the upright RGB picture that a person sees."""

import io
import math
import os
import struct
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
from PIL import ExifTags, Image, ImageChops, UnidentifiedImageError
from pillow_heif import register_heif_opener

from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.text import parquet
from captionplan.vision.ids import PHOTO_SUFFIXES

MAX_MEGAPIXELS = 250
READING_THREADS = 4
# A photo of more pixels than this is halved, as it is read, until it has no more. Nothing needs that many.
LARGE = 16_000_000
STRIP = 64  # rows
FULL_SIZE = "captionplan size"  # where the `info` of such a photo has its size before that
# Where file servers and archivers keep thumbnails and deleted files.
NOT_THE_USERS = ("@eadir", "@__thumb", "#recycle", "#snapshot", "@recycle", "$recycle.bin", "__macosx")
UNREAD_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".jxl", ".nef", ".orf", ".psd", ".raf", ".rw2")
TURNS = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = [TURNS[orientation] for orientation in (5, 6, 7, 8)]

Photo = Path | Image.Image

_UNPACKED = "captionplan-unpacked-"
_LARGE_PHOTOS = threading.Lock()  # one at a time, since only JPEG can be decoded straight to a smaller size

register_heif_opener()
# Pillow refuses at twice this setting. Its default would turn away a 200-megapixel phone photo.
Image.MAX_IMAGE_PIXELS = MAX_MEGAPIXELS * 1_000_000 // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def find_photos(folder: Path) -> dict[str, Path]:
    """The photos in `folder` and below it, by id: the path inside it. Or else those in its Parquet."""
    if folder.is_file() and parquet.shards(folder):
        return _unpacked(folder)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the photos.")
    photos, unread = {}, []
    for path in _files(folder, set()):
        if path.suffix.lower() in PHOTO_SUFFIXES:
            photos[path.relative_to(folder).as_posix()] = path
        elif path.suffix.lower() in UNREAD_SUFFIXES:
            unread.append(path.name)
    if unread:
        say(f"{folder}: left out {len(unread)} photos whose format is not read: {some(unread)}.")
    if not photos and parquet.shards(folder):
        return _unpacked(folder)
    if not photos:
        raise InputError(f"{folder} holds no photos. Their names end in {' '.join(PHOTO_SUFFIXES)}.")
    return photos


def _unpacked(source: Path) -> dict[str, Path]:
    """Into files that last as long as the process. Each has its table's time, so that a job can resume."""
    folder, photos = Path(mkdtemp(dir=_scratch().name)), dict[str, Path]()
    for shard in parquet.shards(source):
        for _, photo in parquet.rows(shard, with_photos=True):
            if photo is None:
                continue
            if (name := photo[0]) in photos and photos[name].read_bytes() != photo[1]:
                raise InputError(f"{source} has two different photos named {name}. Give each its own name.")
            photos[name] = folder / name
            photos[name].write_bytes(photo[1])
            os.utime(photos[name], ns=(shard.stat().st_mtime_ns,) * 2)
    if not photos:
        raise InputError(f"{source} names its photos, and does not hold them. Give the folder that does.")
    return photos


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix=_UNPACKED)


def is_unpacked(photo: Path) -> bool:
    """Whether it came out of a table, so that nothing can be kept beside it."""
    return photo.parent.parent.name.startswith(_UNPACKED)


def _files(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Follows links to folders, each once, and leaves out what is hidden, such as macOS's ._photo.jpg."""
    visited.add(folder.resolve())
    for path in sorted(folder.glob("[!.]*")):
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited and path.name.lower() not in NOT_THE_USERS:
            yield from _files(path, visited)


def gather_photos(paths: Iterable[Path]) -> dict[str, Path]:
    """By their paths, where a folder stands for the photos in it."""
    photos: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no photo or folder at {path}.")
        found = find_photos(path) if path.is_dir() or path.suffix.lower() == ".parquet" else {"": path}
        photos |= {str(path / name): photo for name, photo in found.items()}
    return photos


def full_size(photo: Image.Image) -> tuple[int, int]:
    return photo.info.get(FULL_SIZE, photo.size)


def read_photo(path: Photo, whole: bool = False) -> Image.Image:
    """A LARGE file is made smaller, unless it is wanted `whole`."""
    try:
        str(path).encode()
        photo = _decoded(path, whole) if isinstance(path, Path) else _upright(path)
    except UnicodeEncodeError as error:
        raise InputError(f"The name {str(path)!a} is not UTF-8, so the photo needs renaming.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not a readable photo.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has over {MAX_MEGAPIXELS} megapixels.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:  # decoders raise all of these
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    size = full_size(photo)
    if photo.mode.startswith(("I", "F")):
        photo = _scaled_grey(photo)
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    photo = photo if photo.mode == "RGB" else photo.convert("RGB")
    if size != photo.size:
        photo.info[FULL_SIZE] = size
    return photo


def _decoded(path: Path, whole: bool) -> Image.Image:
    with Image.open(path) as stored:
        is_deep_colour = stored.mode in ("RGB", "RGBA") and any(";16" in str(tile[3]) for tile in stored.tile)
        try:
            photo = _fitted(stored, whole)
        except OSError:
            if stored.format not in ("JPEG", "MPO") or (ended := _with_an_end(path, whole)) is None:
                raise
            return ended
    # Pillow keeps the top 8 of 16 bits, of which 12-bit data fills 4.
    if is_deep_colour and (white := _white(np.asarray(photo)[..., :3].max(), (2, 4, 6, 8))) < 255:
        brighter = [min(255, value * 255 // white) for value in range(256)]
        return photo.point(brighter * len(photo.getbands()))
    return photo


def _with_an_end(path: Path, whole: bool) -> Image.Image | None:
    """A JPEG that lacks only its end marker. If it lacks more, what is put after it shows in the picture."""
    data = path.read_bytes().removesuffix(b"\xff")
    ends = (filler + b"\xff\xd9" for filler in (b"", b"\xaa" * 4096))
    first, second = (_fitted(Image.open(io.BytesIO(data + end)), whole) for end in ends)
    return first if ImageChops.difference(first, second).getbbox() is None else None


def _fitted(stored: Image.Image, whole: bool) -> Image.Image:
    width, height = stored.size
    if whole or width * height <= LARGE:
        return _upright(stored)
    factor = 2 ** math.ceil(math.log(width * height / LARGE, 4))
    with _LARGE_PHOTOS:
        stored.draft(None, (max(1, width // factor), max(1, height // factor)))
        stored.load()
        if stored.size == (height, width):  # some formats are turned as they load
            width, height = height, width
        size, turn = (max(1, width // factor), max(1, height // factor)), _turn(stored)
        small = _averaged(stored, size)
        stored.close()
    photo = small if turn is None else small.transpose(turn)
    photo.info[FULL_SIZE] = (height, width) if turn in SIDEWAYS else (width, height)
    return photo


def _averaged(stored: Image.Image, size: tuple[int, int]) -> Image.Image:
    """A strip at a time, since Pillow first copies what has a palette or transparency."""
    mode = (
        "RGBA"
        if stored.has_transparency_data
        else {"P": "RGB", "1": "L", "I;16B": "I;16"}.get(stored.mode, stored.mode)
    )
    small, factor = Image.new(mode, size), stored.height // size[1]
    for top in range(0, size[1], STRIP):
        rows = min(STRIP, size[1] - top)
        strip = stored.crop((0, top * factor, stored.width, (top + rows) * factor))
        strip = Image.fromarray(np.asarray(strip, np.uint16)) if mode == "I;16" else strip.convert(mode)
        small.paste(strip.resize((size[0], rows), Image.Resampling.BOX), (0, top))
    return small


def _upright(stored: Image.Image) -> Image.Image:
    """A copy. `ImageOps.exif_transpose` would also rewrite the other tags, and fail on a mistyped one."""
    stored.load()
    turn = _turn(stored)
    return stored.copy() if turn is None else stored.transpose(turn)


def _turn(stored: Image.Image) -> Image.Transpose | None:
    with suppress(SyntaxError, struct.error, ValueError, TypeError, KeyError):  # no tag, or a damaged one
        orientation = stored.getexif()[ExifTags.Base.Orientation]
        return TURNS[int(orientation[0] if isinstance(orientation, bytes) else orientation)]
    return None


def _scaled_grey(photo: Image.Image) -> Image.Image:
    """Pillow would clip deep grey to white or black. A value that is not finite becomes black."""
    grey = np.asarray(photo, np.float32)
    known = np.isfinite(grey)
    black, white = grey.min(where=known, initial=0), grey.max(where=known, initial=0)
    if photo.mode.startswith("I;16"):
        white = _white(white, (8, 10, 12, 14, 16))
    scaled = 255 * (np.where(known, grey, black) - black) / (white - black or 1)
    return Image.fromarray(scaled.clip(0, 255).astype(np.uint8))


def _white(largest: float, depths: Iterable[int]) -> int:
    """Of the fewest bits that hold the data."""
    return next(2**bits - 1 for bits in depths if largest < 2**bits)
