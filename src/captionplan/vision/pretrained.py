"""Models from Hugging Face, or from a folder. Once one is on the machine, no network is waited for."""

import errno
import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import constants, get_session, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers, enable_progress_bars
from safetensors import SafetensorError

from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say, track
from captionplan.runtime.storage import written_whole

WEIGHTS, CONFIG = "model.safetensors", "config.json"


class Pinned(NamedTuple):
    revision: str  # so that a new upload cannot change the features that a `kind` stands for
    tokenizer: Sequence[str]  # its files
    without_text: str = ""  # the SHA-256 of its weights less the text tower's, if they can be had alone


_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")
PINNED = {
    "google/siglip2-base-patch16-224": Pinned(
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        ("tokenizer.json", *_SETTINGS),
        "3e348a5470308d7ccbf56371ef9ccda76d7185df4105ba8820f1a590a1451f68",
    ),
    "HuggingFaceTB/SmolLM2-135M": Pinned(
        "93efa2f097d58c2a74874c7e644dbc9b0cee75a2", ("tokenizer.json", *_SETTINGS)
    ),
    "google/owlvit-base-patch32": Pinned(
        "cbc355fb364588351c5d51c7f74465e8e7ec6f72", ("vocab.json", "merges.txt", *_SETTINGS)
    ),
}


def load(kind: str, name: str, **options: Any) -> Any:
    """A model of the class `kind` in transformers."""
    return _from_folder(kind, folder_of(name), use_safetensors=True, **options)


def tokenizer(name: str) -> Any:
    folder = folder_of(name, with_tokenizer=True)
    found = _from_folder("AutoTokenizer", folder)
    # Without its files, transformers makes one that reads every word as unknown.
    if set(found.get_vocab()) <= set(found.all_special_tokens):
        raise InputError(f"{folder} has no tokenizer. Copy the whole of the model's folder.")
    return found


def folder_of(name: str, with_tokenizer: bool = False) -> Path:
    """Where a model's weights and configuration are, once any that are missing have been downloaded."""
    if name not in PINNED:  # a stored file may name anything, and none of that is fetched
        if not Path(str(name)).is_dir():
            raise InputError(f"The pretrained model is {name}. That is no folder, nor {' or '.join(PINNED)}.")
        return Path(name)
    revision, words, _ = PINNED[name]
    needed = [CONFIG, WEIGHTS, *(words if with_tokenizer else ())]
    paths = [try_to_load_from_cache(name, file, revision=revision) for file in needed]
    if all(isinstance(path, str) for path in paths):
        return Path(str(paths[0])).parent
    say(f"Downloading {name}. That happens once.")
    with _downloading(name):
        enable_progress_bars()
        paths = [hf_hub_download(name, file, revision=revision) for file in (CONFIG, *words, WEIGHTS)]
    return Path(str(paths[0])).parent


def vision_folder(name: str) -> Path:
    """As `folder_of`, but the weights may lack the text tower, which is three quarters of them."""
    pinned = PINNED.get(name)
    if not (pinned and pinned.without_text) or isinstance(
        try_to_load_from_cache(name, WEIGHTS, revision=pinned.revision), str
    ):
        return folder_of(name)
    folder = Path(constants.HF_ASSETS_CACHE, "captionplan", f"models--{pinned.revision}")
    if not (folder / WEIGHTS).is_file():
        say(f"Downloading the vision tower of {name}. That happens once.")
        with _downloading(name), written_whole(folder / WEIGHTS) as temporary:
            shutil.copyfile(hf_hub_download(name, CONFIG, revision=pinned.revision), folder / CONFIG)
            if (
                _fetch_without_text(hf_hub_url(name, WEIGHTS, revision=pinned.revision), temporary)
                != pinned.without_text
            ):
                raise ValueError("what arrived is not the pinned model")
    return folder


def _fetch_without_text(url: str, path: Path) -> str:
    """Copy the rest of a safetensors file by HTTP ranges, and give the SHA-256 of those tensors."""

    def fetch(start: int, end: int) -> Iterator[bytes]:
        asked = build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}
        with get_session().stream("GET", url, headers=asked, follow_redirects=True, timeout=60) as answer:
            if answer.raise_for_status().status_code != HTTPStatus.PARTIAL_CONTENT:
                raise ValueError("the server does not send parts of files")
            yield from answer.iter_bytes(2**20)

    first = 8 + int.from_bytes(b"".join(fetch(0, 8)), "little")
    header = json.loads(b"".join(fetch(8, first)))
    kept = {name: own for name, own in header.items() if not name.startswith(("text_model.", "__"))}
    spans, size, digest = list[list[int]](), 0, hashlib.sha256()
    for own in sorted(kept.values(), key=lambda own: own["data_offsets"]):
        start, end = own["data_offsets"]
        own["data_offsets"] = [size, size := size + end - start]
        if spans and spans[-1][1] == start:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    text = json.dumps(kept).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        pieces = (piece for start, end in spans for piece in fetch(first + start, first + end))
        for piece in track(pieces, "Megabytes", len(spans) - 1 + -(-size // 2**20)):
            file.write(piece)
            digest.update(piece)
    return digest.hexdigest()


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each of the Hub's transports has errors of its own
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        raise InputError(
            f"The model {name} could not be downloaded from huggingface.co. Check the connection and try "
            f"again, or copy ~/.cache/huggingface from a machine that has it. ({_first_line(error)})"
        ) from error


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, OSError, ValueError, LookupError) as error:
        cached = next((parent for parent in folder.parents if parent.name.startswith("models--")), None)
        remedy = f"Delete {cached}, and it is downloaded again." if cached else "Copy it again."
        raise InputError(f"The model in {folder} is damaged ({_first_line(error)}). {remedy}") from error


def _from_folder(kind: str, folder: Path, **options: Any) -> Any:
    import transformers  # which is slow to import

    cls = getattr(transformers, kind)
    with _quietly(transformers.logging), reading(folder):
        return cls.from_pretrained(folder, local_files_only=True, trust_remote_code=False, **options)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


@contextmanager
def _quietly(transformers_logging: Any) -> Iterator[None]:
    """Loading one tower of two would list every weight of the other."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
