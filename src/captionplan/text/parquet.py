"""Parquet tables, and folders of them as the Hugging Face Hub keeps a dataset. They are read as a stream."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from captionplan.runtime.errors import InputError

ROWS_A_BATCH = 64


def shards(path: Path) -> list[Path]:
    """The file itself, if it is a table, or those in a folder and below it."""
    if path.is_dir():
        found = (own for own in path.rglob("[!.]*") if own.suffix.lower() == ".parquet" and own.is_file())
        return sorted(
            own for own in found if not any(part.startswith(".") for part in own.relative_to(path).parts)
        )
    with path.open("rb") as file:
        return [path] if file.read(4) == b"PAR1" else []


def split_words(shard: Path) -> list[str]:
    """Where the Hub puts a split's name: `train-00000-of-00002.parquet`, or `train/0000.parquet`."""
    return [re.split(r"[-_.]", shard.name)[0], shard.parent.name]


def rows(shard: Path, with_photos: bool = False) -> Iterator[tuple[dict[str, Any], tuple[str, bytes] | None]]:
    """Each record, which only names its photo, and `with_photos` that name with the photo's bytes."""
    import pyarrow as pa  # slow to import
    import pyarrow.parquet as pq

    def is_bytes(kind: Any) -> bool:
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    try:
        table = pq.ParquetFile(shard, pre_buffer=False, buffer_size=2**20)
        bare = [own.name for own in table.schema_arrow if is_bytes(own.type)]
        named = [
            own.name
            for own in table.schema_arrow
            if pa.types.is_struct(own.type) and "bytes" in [part.name for part in own.type]
        ]
        photo = next(iter([*named, *bare]), None)
        columns = [own.name for own in table.schema_arrow if own.name not in (*named, *bare)]
        if photo is not None:
            columns += [photo] if with_photos else [f"{photo}.path"] * (photo in named)
        records = (
            record
            for batch in table.iter_batches(ROWS_A_BATCH, columns=columns)
            for record in batch.to_pylist()
        )
        for number, record in enumerate(records):
            if photo is None:
                yield record, None
                continue
            cell = record.pop(photo, None)
            cell = cell if isinstance(cell, dict) else {"bytes": cell}
            name = _name(cell.get("path"), record) or f"{shard.parent.name}-{shard.stem}-{number}.jpg"
            yield record | {"file_name": name}, (name, cell["bytes"]) if cell.get("bytes") else None
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{shard} is not a whole Parquet file ({error}). Download it again.") from error


def _name(path: str | None, record: dict[str, Any]) -> str:
    """Only the last part of a path counts, so that none leads out of the folder that a photo is put in."""
    given = path or next(
        (record[key] for key in ("file_name", "filename", "image_name") if record.get(key)), ""
    )
    return PurePosixPath(str(given).replace("\\", "/").replace("\0", "")).name.lstrip(".")
