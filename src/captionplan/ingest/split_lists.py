"""Lists of the images in a split, such as Flickr_8k.trainImages.txt."""

from collections.abc import Callable
from pathlib import Path

from captionplan.data.ids import names_a_photo
from captionplan.errors import InputError
from captionplan.ingest.text import MAX_TITLE_LINES, note_title, numbered_lines, unquoted


def read_split_list(path: Path, is_known: Callable[[str], bool]) -> list[str]:
    """Image names, one a line. Lines at the top that name no image are a title or a header."""
    names: list[str] = []
    for seen, (number, line) in enumerate(numbered_lines(path)):
        name = unquoted(line)
        looks_like_an_id = names_a_photo(name) or (" " not in name and any(map(str.isdigit, name)))
        if names or seen >= MAX_TITLE_LINES or looks_like_an_id or is_known(name):
            names.append(name)
        else:
            note_title(path, number, line)
    if not names:
        raise InputError(f"{path} lists none of the captioned images. Write one image name a line.")
    return names
