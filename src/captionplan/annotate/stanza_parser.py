"""Constituency trees from stanza's English parser. Stanza is slow to import, so only the parser does."""

import logging
import os
import runpy
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from captionplan.annotate.trees import MAX_DEPTH, MAX_PARSED_WORDS, Tree, Word
from captionplan.data.tokenizer import BRACKETS, tokenize
from captionplan.errors import InputError

BATCH_SIZE = 256

# Stanza's models know brackets as they are written, and would take `-lrb-` for a rare word.
_UNESCAPED = {token: bracket for bracket, token in BRACKETS.items()}
_OTHER_WAYS = "or use --parser-model DIR, --parser spacy or --trees FILE"


def installed(folder: Path | None = None) -> bool:
    """Whether an English constituency model is in `folder`, or else where stanza keeps its models."""
    return any((folder or _default_folder()).glob("en/constituency/*.pt"))


class StanzaParser:
    def __init__(self, folder: Path | None = None, download: bool = False) -> None:
        folder = folder or _default_folder()
        if not (download or installed(folder)):
            raise InputError(
                f"Stanza's English parser is not in {folder}. "
                f"Fetch it with --parser stanza --download-parser, {_OTHER_WAYS}."
            )
        import stanza

        # Its errors too: it logs a damaged file before raising, and one message is enough.
        logging.getLogger("stanza").setLevel(logging.CRITICAL)
        self.name: str = f"stanza {stanza.__version__}"
        try:
            self._pipeline = stanza.Pipeline(
                "en",
                dir=str(folder),
                processors="tokenize,pos,constituency",
                tokenize_pretokenized=True,
                download_method=stanza.DownloadMethod.DOWNLOAD_RESOURCES if download else None,
            )
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise _unusable(folder, download, type(error).__name__) from error
        # Stanza leaves out, with only a warning, a processor that resources.json does not list.
        if "constituency" not in self._pipeline.processors:
            raise _unusable(folder, download, "resources.json names no parser")

    def parse(self, captions: Sequence[str]) -> Iterator[Tree | None]:
        """A tree over each caption's tokens, or None if it has none, is too long or nests too deep."""
        for start in range(0, len(captions), BATCH_SIZE):
            batch = [tokenize(caption) for caption in captions[start : start + BATCH_SIZE]]
            wanted = {i: tokens for i, tokens in enumerate(batch) if 0 < len(tokens) <= MAX_PARSED_WORDS}
            trees = dict(zip(wanted, self._trees(list(wanted.values())), strict=True))
            yield from map(trees.get, range(len(batch)))

    def _trees(self, batch: list[list[str]]) -> list[Tree | None]:
        if not batch:
            return []
        document = self._pipeline([[_UNESCAPED.get(token, token) for token in tokens] for tokens in batch])
        roots = [sentence.constituency for sentence in document.sentences]
        return [None if _too_deep(root) else _converted(root) for root in roots]


def _default_folder() -> Path:
    """Stanza's DEFAULT_MODEL_DIR, which cannot be read without importing it, and torch with it."""
    if "STANZA_RESOURCES_DIR" in os.environ:
        return Path(os.environ["STANZA_RESOURCES_DIR"])
    package = find_spec("stanza")
    assert package is not None
    assert package.origin is not None
    # The models have a version of their own, which can lag the package's.
    versions = runpy.run_path(str(Path(package.origin).with_name("_version.py")))
    return user_cache_path("stanza", "StanfordNLP", versions["__resources_version__"]) / "resources"


def _unusable(folder: Path, download: bool, reason: str) -> InputError:
    if download:
        return InputError(
            f"Stanza's English parser could not be downloaded to {folder} ({reason}). "
            f"Check the connection and that the folder is writable, {_OTHER_WAYS}."
        )
    return InputError(
        f"Stanza's English parser in {folder} is incomplete or damaged ({reason}). "
        f"Fetch it again with --parser stanza --download-parser, {_OTHER_WAYS}."
    )


def _too_deep(root: Any) -> bool:
    """Counts brackets as `from_brackets` does, so that a tree that is kept can be read back."""
    level = [root]
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level for child in node.children]
        if not level:
            return False
    return True


def _converted(node: Any) -> Tree:
    return Tree(node.label, [_word(c) if c.is_preterminal() else _converted(c) for c in node.children])


def _word(node: Any) -> Word:
    text = node.children[0].label
    return Word(node.label, BRACKETS.get(text, text))
