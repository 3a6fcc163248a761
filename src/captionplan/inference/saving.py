"""Where `caption` saves its results as they come: a file, and a `.txt` beside each photo."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from captionplan.data.storage import write_text
from captionplan.errors import InputError, some
from captionplan.inference.caption_files import CaptionFile, Entry
from captionplan.ingest.captions.sidecars import check_unshared, find_sidecars
from captionplan.progress import say
from captionplan.runtime.outputs import check_writable


class Destinations:
    """Making it checks them all, and writes nothing."""

    def __init__(
        self,
        photos: Mapping[str, Path],
        out: Path | None,
        sidecar: bool,
        skip_existing: bool,
        overwrite: bool,
    ) -> None:
        if skip_existing and overwrite:
            raise InputError("Give either --skip-existing or --overwrite, not both.")
        if (skip_existing or overwrite) and not (out or sidecar):
            raise InputError("--skip-existing and --overwrite are for --out and --sidecar. Add one of those.")
        if sidecar and not photos:
            raise InputError("--sidecar writes beside photos, and stored images have none. Use --out.")
        self.file = CaptionFile(out, skip_existing, overwrite) if out else None
        self.sidecars = _sidecars_to_write(photos, skip_existing, overwrite) if sidecar else {}
        for folder in {path.parent for path in [*self.sidecars.values(), *filter(None, [out])]}:
            check_writable(folder)
        self.any = bool(out or sidecar)

    def lacks(self, image: str | int) -> bool:
        return not self.any or image in self.sidecars or bool(self.file and not self.file.has(image))

    def save(self, image: str | int, entries: list[Entry]) -> None:
        if self.file and not self.file.has(image):
            self.file.add(entries)
        if sidecar := self.sidecars.get(str(image)):
            write_text(sidecar, entries[0]["caption"] + "\n")

    @contextmanager
    def open(self) -> Iterator[None]:
        if self.file is None:
            yield
            return
        self.file.begin()
        try:
            yield
        except BaseException:
            if self.file.abandon():
                say(f"What is done is in {self.file.journal}. Add --skip-existing to carry on from it.")
            raise
        self.file.finish()


def _sidecars_to_write(photos: Mapping[str, Path], skip_existing: bool, overwrite: bool) -> dict[str, Path]:
    existing = find_sidecars(photos)
    sidecars = {name: existing.get(name, photo.with_suffix(".txt")) for name, photo in photos.items()}
    check_unshared(sidecars)
    if existing and not (skip_existing or overwrite):
        raise InputError(
            f"{len(existing)} of the photos already had a .txt file: {some(list(existing.values()))}. "
            "Add --skip-existing to leave those as they are, or --overwrite."
        )
    return {name: path for name, path in sidecars.items() if overwrite or name not in existing}
