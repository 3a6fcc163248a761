"""Files that are not what their names say, because a download failed or was never unpacked."""

import re
from pathlib import Path

from captionplan.errors import InputError
from captionplan.ingest.workbooks import is_workbook

_FAILED = {
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype|!--|\?xml|html|head|body|meta|title|script|h1)": "a web page",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"\s*\Z": "empty",
}
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_BINARY = {
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"PAR1": "a Parquet table",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow table",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89HDF": "an HDF5 file",
    rb"(?s)PK\x03\x04.{26}[^/]*/(?:data\.pkl|\.format_version)": "a PyTorch file",
    rb"(?s)PK\x03\x04.{26}[\w ]*\.npy": "a file of NumPy arrays",
    rb"\xff\xd8\xff|\x89PNG": "a photo",
    rb"%PDF": "a PDF",
    rb"SQLite format": "a database",
}
_ARCHIVE = rb"(?s)PK\x03\x04|\x1f\x8b|.{257}ustar"


def failed_download(path: Path) -> str | None:
    for pattern, what in _FAILED.items():
        if re.match(pattern, _head(path)):
            return f"is {what}, so the download looks to have failed"
    return None


def check_not_binary(path: Path) -> None:
    for pattern, what in _BINARY.items():
        if re.match(pattern, _head(path)):
            raise InputError(
                f"{path} is {what}, which is not read here. docs/inputs.md lists the forms to save it in."
            )


def check_download(path: Path) -> None:
    if fault := failed_download(path):
        raise InputError(f"{path} {fault}. Download it again.")
    if path.suffix.lower() in _OTHER_WORKBOOKS and re.match(rb"PK\x03\x04|\xd0\xcf", _head(path)):
        raise InputError(f"{path} is a kind of spreadsheet that is not read. Save it as .xlsx or CSV.")
    if re.match(_ARCHIVE, _head(path)) and not is_workbook(path):
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            raise InputError(f"{path} is not a whole Excel workbook. Save it again.")
        check_not_binary(path)
        raise InputError(f"{path} is an archive. Unpack it, and give that.")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)
