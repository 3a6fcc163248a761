"""Finding photos in a folder, and reading each as the upright RGB picture that a person sees."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from captionplan.data.ids import PHOTO_SUFFIXES
from captionplan.errors import InputError

MAX_MEGAPIXELS = 250
READING_THREADS = 4

register_heif_opener()
# Pillow refuses at twice this setting. Its default would turn away a 200-megapixel phone photo.
Image.MAX_IMAGE_PIXELS = MAX_MEGAPIXELS * 1_000_000 // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def find_photos(folder: Path) -> dict[str, Path]:
    """The photos in `folder` and below it, by id: the path inside the folder."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the photos.")
    photos = {}
    for path in sorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        hidden = any(part.startswith(".") for part in inside.parts)  # such as macOS's ._photo.jpg
        if path.suffix.lower() in PHOTO_SUFFIXES and not hidden and not path.is_dir():
            photos[inside.as_posix()] = path
    if not photos:
        raise InputError(f"{folder} holds no photos. Their names end in {' '.join(PHOTO_SUFFIXES)}.")
    return photos


def read_photo(path: Path) -> Image.Image:
    try:
        with Image.open(path) as stored:
            photo = ImageOps.exif_transpose(stored)
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not a readable photo.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has over {MAX_MEGAPIXELS} megapixels.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:  # decoders raise all of these
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if photo.mode.startswith("I;16"):  # Pillow would clip 16-bit grey to white, not scale it
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")
