"""Files that are not what their names say, because a download failed or was never unpacked."""

import re
from pathlib import Path

from captionplan.errors import InputError

_FAILED = {
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype|!--|\?xml|html|head|body|meta|title|script|h1)": "a web page",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"\s*\Z": "empty",
}
_ARCHIVE = rb"(?s)PK\x03\x04|\x1f\x8b|.{257}ustar"


def failed_download(path: Path) -> str | None:
    for pattern, what in _FAILED.items():
        if re.match(pattern, _head(path)):
            return f"is {what}, so the download looks to have failed"
    return None


def check_download(path: Path) -> None:
    if fault := failed_download(path):
        raise InputError(f"{path} {fault}. Download it again.")
    if re.match(_ARCHIVE, _head(path)):
        remedy = "Save it as CSV" if path.suffix.lower() in (".xlsx", ".ods") else "Unpack it"
        raise InputError(f"{path} is an archive. {remedy}, and give that.")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)
