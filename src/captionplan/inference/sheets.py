"""A file of captions, as rows. A row that is left alone keeps its very text."""

import csv
import io
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from captionplan.data.readers.table import cells_at, top_readings
from captionplan.runtime.errors import InputError
from captionplan.text.files import as_text_cell, decoded

Entry = dict[str, Any]  # as `caption --json` prints it

COLUMNS = ["image", "caption", "plan", "unsure"]


@dataclass(eq=False)
class Row:
    cells: dict[Any, Any]  # by name, or by number for a column with no name of its own
    text: str | None = None  # as it was read. None once it is changed

    @property
    def image(self) -> str:
        return str(self.cells.get("image", "")).strip()


class Sheet:
    """JSON lines, and what the other formats share with it."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        text, self.encoding = decoded(path, data) if data else ("", "utf-8")
        self.newline = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
        try:
            self.rows = self._rows(text)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is not a list of `image` and `caption` ({error}). Choose another --out, or mend it."
            ) from error

    @classmethod
    def check(cls, images: Collection[str]) -> None:
        """Before any work, that it can hold the captions of these."""

    def cells(self, entry: Entry) -> dict[Any, Any]:
        return entry

    def content(self) -> bytes:
        text = self._joined([self._text(row) if row.text is None else row.text for row in self.rows])
        try:
            return text.encode(self._encoding(text))
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path} is not UTF-8, and cannot hold {text[error.start]!a}. Save it as UTF-8."
            ) from error

    def _rows(self, text: str) -> list[Row]:
        return [
            _json_row(json.loads(line), line) if line.strip() else Row({}, line)
            for line in io.StringIO(text, newline="")
        ]

    def _text(self, row: Row) -> str:
        return json.dumps(row.cells, ensure_ascii=False)

    def _joined(self, texts: list[str]) -> str:
        return "".join(text if text.endswith(("\n", "\r")) else text + self.newline for text in texts)

    def _encoding(self, text: str) -> str:
        return self.encoding


class JsonSheet(Sheet):
    def _rows(self, text: str) -> list[Row]:
        if not isinstance(entries := json.loads(text.strip() or "[]"), list):
            raise ValueError("it is no list")
        rows, start, decoder = [], text.find("[") + 1, json.JSONDecoder()
        for entry in entries:
            rows.append(row := _json_row(entry, ""))
            end = decoder.raw_decode(text, text.index("{", start))[1]
            row.text, start = text[start:end], text.find(",", end) + 1
        return rows

    def _text(self, row: Row) -> str:
        return self.newline + super()._text(row)

    def _joined(self, texts: list[str]) -> str:
        return f"[{','.join(texts)}{self.newline}]{self.newline}"


class CsvSheet(Sheet):
    def cells(self, entry: Entry) -> dict[Any, Any]:
        image = str(entry["image"])
        used = [phrase["text"] for phrase in entry.get("phrases", []) if phrase["used"]]
        return {
            "image": image if as_text_cell(image) == image else f"./{image}",  # still its path
            "caption": as_text_cell(entry["caption"]),
            "plan": as_text_cell(", ".join([step["label"] for step in entry.get("plan", [])] or used)),
            "unsure": str(entry.get("unsure", False)).lower(),
        }

    def _rows(self, text: str) -> list[Row]:
        raw = list(io.StringIO(text if text.strip() else ",".join(COLUMNS), newline=""))
        lines = [(number, line.rstrip("\r\n") + "\n") for number, line in enumerate(raw, start=1)]
        sorted_down = (  # the header of a sheet that was sorted with it
            (at, separator, cells_at(lines, at, separator)[0])
            for at in range(len(lines))
            for separator in ",;\t"
        )
        readings = (reading for part in (top_readings(lines), sorted_down) for reading in part)
        found = next((own for own in readings if {"image", "caption"} <= set(map(str.lower, own[2]))), None)
        if found is None:
            raise ValueError("no row names those columns")
        _, self.separator, header = found
        names = [name.lower() for name in header]
        self.columns = [name if name and names.index(name) == i else i for i, name in enumerate(names)]
        rows, at = [], 0
        while at < len(lines):
            cells, used = cells_at(lines, at, self.separator)
            keys = [*self.columns, *range(len(self.columns), len(cells))]
            own = {} if cells == header else dict(zip(keys, cells, strict=False))
            rows.append(Row(own, "".join(raw[at : at + used])))
            at += used
        return rows

    def _text(self, row: Row) -> str:
        beyond = [key for key in row.cells if isinstance(key, int) and key >= len(self.columns)]
        writer = csv.writer(text := io.StringIO(), delimiter=self.separator)
        writer.writerow(row.cells.get(key, "") for key in [*self.columns, *beyond])
        return text.getvalue().removesuffix("\r\n")

    def _encoding(self, text: str) -> str:
        """Excel reads UTF-8 only after a byte order mark, which plain ASCII is better without."""
        added = any(row.text is None for row in self.rows)
        return "utf-8-sig" if self.encoding == "utf-8" and added and not text.isascii() else self.encoding


class ParquetSheet(Sheet):
    """Columns that someone has added are kept, with their types."""

    def __init__(self, path: Path, data: bytes) -> None:
        import pyarrow as pa  # slow to import
        import pyarrow.parquet as pq

        step = pa.struct(
            [
                ("label", pa.string()),
                ("box", pa.list_(pa.float64())),
                ("region", pa.int64()),
                ("confidence", pa.float64()),
            ]
        )
        self.schema = pa.schema(
            zip(COLUMNS, [pa.string(), pa.string(), pa.list_(step), pa.bool_()], strict=True)
        )
        try:
            table = pq.read_table(pa.BufferReader(data)) if data else self.schema.empty_table()
            self.rows, self.schema = [_json_row(own, "kept") for own in table.to_pylist()], table.schema
            self.schema.field("caption")
        except (pa.ArrowException, ValueError, KeyError) as error:
            raise InputError(
                f"{path} is not a table of `image` and `caption`. Choose another --out."
            ) from error

    def cells(self, entry: Entry) -> dict[Any, Any]:
        return {key: own for key, own in entry.items() if key in self.schema.names} | {
            "image": str(entry["image"])
        }

    def content(self) -> bytes:
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(
            pa.Table.from_pylist([row.cells for row in self.rows], self.schema), data := io.BytesIO()
        )
        return data.getvalue()


class ServerSheet(Sheet):
    """The zip that COCO's server takes: a results file for each split, which the photos' names give."""

    _PHOTO = re.compile(r"(?:^|/)COCO_((?:val|test)2014)_([0-9]{12})\.\w+$")

    def __init__(self, path: Path, data: bytes) -> None:
        self.name, self.rows = re.sub(r"[^A-Za-z0-9]+", "", path.stem) or "captionplan", []
        try:
            archive = ZipFile(io.BytesIO(data)) if data else ZipFile(io.BytesIO(), "w")
            for name in archive.namelist():
                for own in json.loads(archive.read(name)):
                    image = f"COCO_{name.split('_')[1]}_{own['image_id']:012}.jpg"
                    self.rows.append(Row({"image": image, "caption": own["caption"]}, "kept"))
        except (BadZipFile, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{path} is not a zip of results for COCO's server. Choose another --out."
            ) from error

    @classmethod
    def check(cls, images: Collection[str]) -> None:
        odd = [image for image in images if not cls._PHOTO.search(image)]
        if odd or not images:
            raise InputError(
                "A .zip is for COCO's server. Give the photos of val2014 and test2014 under their own "
                f"names, such as COCO_val2014_000000000042.jpg, and not {odd[0] if odd else 'stored images'}."
            )

    def cells(self, entry: Entry) -> dict[Any, Any]:
        return {key: entry[key] for key in ("image", "caption")}

    def content(self) -> bytes:
        splits: dict[str, dict[int, str]] = {}
        for row in self.rows:
            if found := self._PHOTO.search(row.image):
                splits.setdefault(found[1], {}).setdefault(int(found[2]), row.cells["caption"])
        with ZipFile(data := io.BytesIO(), "w") as archive:
            for split, captions in splits.items():
                entries = [{"image_id": image, "caption": caption} for image, caption in captions.items()]
                name = ZipInfo(f"captions_{split}_{self.name}_results.json")
                archive.writestr(name, json.dumps(entries), ZIP_DEFLATED)
        return data.getvalue()


def _json_row(entry: object, text: str) -> Row:
    if not (isinstance(entry, dict) and "image" in entry):
        raise ValueError("an entry has no `image`")
    return Row(entry, text)


SHEETS: dict[str, type[Sheet]] = {
    ".csv": CsvSheet,
    ".json": JsonSheet,
    ".jsonl": Sheet,
    ".parquet": ParquetSheet,
    ".zip": ServerSheet,
}
