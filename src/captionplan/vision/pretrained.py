"""Models from Hugging Face, or from a folder. Once one is on the machine, no network is waited for."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import enable_progress_bars
from safetensors import SafetensorError

from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say

WEIGHTS, CONFIG = "model.safetensors", "config.json"


class Pinned(NamedTuple):
    revision: str  # so that a new upload cannot change the features that a `kind` stands for
    tokenizer: Sequence[str]  # its files


_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")
PINNED = {
    "google/siglip2-base-patch16-224": Pinned(
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", ("tokenizer.json", *_SETTINGS)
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
            raise InputError(f"The backbone's model is {name}. That is no folder, nor {' or '.join(PINNED)}.")
        return Path(name)
    revision, words = PINNED[name]
    needed = [CONFIG, WEIGHTS, *(words if with_tokenizer else ())]
    paths = [try_to_load_from_cache(name, file, revision=revision) for file in needed]
    if all(isinstance(path, str) for path in paths):
        return Path(str(paths[0])).parent
    say(f"Downloading {name}. That happens once.")
    try:
        enable_progress_bars()
        paths = [hf_hub_download(name, file, revision=revision) for file in (CONFIG, *words, WEIGHTS)]
    except Exception as error:  # each of the Hub's transports has errors of its own
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        raise InputError(
            f"The model {name} could not be downloaded from huggingface.co. Check the connection and try "
            f"again, or copy ~/.cache/huggingface from a machine that has it. ({_first_line(error)})"
        ) from error
    return Path(str(paths[0])).parent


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
