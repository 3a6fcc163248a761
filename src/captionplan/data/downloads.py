"""The published files that the papers' runs start from, packed or not, and what is wrong with them."""

import shutil
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.text.files import failed_download
from captionplan.vision.ids import is_file_name


@dataclass(frozen=True)
class Download:
    names: tuple[str, ...]  # that it has once it is unpacked, the usual one first
    archive: str  # its name as it comes, less the suffix
    where: str

    def find(self, source: Path) -> Path | None:
        packed = (f"{self.archive}{suffix}" for suffix in (".zip", ".tar", ".tar.gz", ".tgz"))
        patterns = (f"{depth}{name}" for name in (*self.names, *packed) for depth in ("", "*/"))
        return next((path for own in patterns for path in sorted(source.glob(own))), None)

    def fault(self, source: Path) -> str | None:
        if (path := self.find(source)) is None:
            return f"{source} has neither {self.names[0]} nor its archive. Get {self.where}."
        fault = _fault(path) if path.is_file() else None if any(path.iterdir()) else "is empty"
        return fault and f"{path} {fault}. Get it again: {self.where}."

    def photos(self, source: Path) -> set[str]:
        """The file names of those that it holds, packed or not."""
        path = self.find(source)
        assert path is not None
        if path.is_dir():
            names = list(map(str, path.rglob("*")))
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as packed:
                names = packed.namelist()
        else:
            with tarfile.open(path) as archive:
                names = archive.getnames()
        return {Path(name).name for name in names if is_file_name(name)}

    def opened(self, source: Path, scratch: Path) -> Path:
        """An archive is unpacked into `scratch`, once."""
        path = self.find(source)
        assert path is not None
        if not is_archive(path):
            return path
        if not (folder := scratch / self.archive).is_dir():
            say(f"Unpacking {path}")
            partial = folder.with_name(f".{folder.name}")
            try:
                if zipfile.is_zipfile(path):
                    shutil.unpack_archive(path, partial, "zip")
                else:
                    with tarfile.open(path) as archive:
                        archive.extractall(partial, filter="data")
            except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error) as error:
                raise InputError(f"{path} is damaged ({error}). Get it again: {self.where}.") from error
            partial.rename(folder)
        found = (
            own for name in self.names for depth in ("", "*/") for own in sorted(folder.glob(depth + name))
        )
        if (inside := next(found, None)) is None:
            raise InputError(f"{path} does not hold {self.names[0]}. Get {self.where}.")
        return inside


def is_archive(path: Path) -> bool:
    return path.is_file() and any(fnmatch(path.name, f"*.{suffix}") for suffix in ("zip", "tar", "gz", "tgz"))


def _fault(path: Path) -> str | None:
    """Each kind of file shows at its end that it is whole."""
    if failed := failed_download(path):
        return failed
    if path.suffix == ".zip":
        is_whole = zipfile.is_zipfile(path)
    elif is_archive(path):
        try:
            with tarfile.open(path) as archive:
                is_whole = bool(archive.getmembers()) and (path.suffix != ".tar" or not any(_end(path)))
        except (tarfile.TarError, EOFError, zlib.error):
            is_whole = False
    else:
        is_whole = (
            _end(path).rstrip().endswith(b"}") if path.suffix == ".json" else _end(path).endswith(b"\n")
        )
    return None if is_whole else "is cut short"


def _end(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 512))
        return file.read()


_KARPATHY = "caption_datasets.zip from cs.stanford.edu/people/karpathy/deepimagesent"
COCO_CAPTIONS = Download(("dataset_coco.json",), "caption_datasets", _KARPATHY)
FLICKR30K_CAPTIONS = Download(("dataset_flickr30k.json",), "caption_datasets", _KARPATHY)
BOTTOM_UP = Download(
    ("trainval_resnet101_faster_rcnn_genome_36.tsv", "trainval*36*.tsv"),
    "trainval_36",
    "trainval_36.zip from github.com/peteanderson80/bottom-up-attention",
)
COCO_PHOTOS = [
    Download((name,), name, f"{name}.zip from cocodataset.org") for name in ("train2014", "val2014")
]
FLICKR30K_PHOTOS = Download(
    ("flickr30k-images", "flickr30k_images"),
    "flickr30k-images",
    "flickr30k-images.tar.gz by the form at shannon.cs.illinois.edu/DenotationGraph",
)
