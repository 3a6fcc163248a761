"""Trees from spaCy or stanza. Each is slow to import, so only its parser does."""

import logging
import os
import runpy
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from captionplan.runtime.errors import InputError
from captionplan.text.tokens import BRACKETS, tokenize
from captionplan.text.trees import MAX_DEPTH, MAX_PARSED_WORDS, Tree, Word

# Trees from spaCy: its dependency parse, projected to nested noun phrases.

MODEL = "en_core_web_sm"

# Dependents to the left of a noun that are inside its noun phrase.
_MODIFIERS = frozenset({"det", "predet", "poss", "amod", "nummod", "quantmod", "nmod", "compound", "advmod"})
_SUBJECTS = frozenset({"nsubj", "nsubjpass", "expl"})


class SpacyParser:
    def __init__(self, model: str = MODEL) -> None:
        try:
            import spacy
        except ImportError as error:
            raise InputError(
                f"spaCy is not installed. Run `pip install spacy` and `python -m spacy download {MODEL}`."
            ) from error
        try:
            self.nlp = spacy.load(model, exclude=["ner", "lemmatizer"])
        except OSError as error:
            raise InputError(
                f"spaCy cannot load the model {model}. Run `python -m spacy download {MODEL}`, "
                "or give --parser-model the folder that holds a model's config.cfg."
            ) from error
        if not {"tagger", "parser"} <= set(self.nlp.pipe_names):
            raise InputError(f"spaCy's {model} has no tagger or no parser. Use one like {MODEL}.")
        meta = self.nlp.meta
        self.name = f"spacy {meta['lang']}_{meta['name']} {meta['version']}"

    def parse(self, captions: Sequence[str]) -> Iterator[Tree | None]:
        split = (caption.split() for caption in captions)
        texts = (" ".join(words) if len(words) <= MAX_PARSED_WORDS else "" for words in split)
        return map(project, self.nlp.pipe(texts, batch_size=256))


class _Constituent(NamedTuple):
    start: int
    end: int
    label: str


def project(doc: Any) -> Tree | None:
    """A word's subtree is a constituent. So is a noun with its modifiers, and a clause less its subject."""
    found = {(start, end): label for token in doc for start, end, label in _constituents(token)}
    root = Tree("ROOT", [])
    open_nodes = [(root, len(doc))]
    waiting = sorted(found, key=lambda span: (-span[0], span[1]))
    for token in doc:
        while open_nodes[-1][1] <= token.i:
            open_nodes.pop()
        while waiting and waiting[-1][0] == token.i:
            start, end = waiting.pop()
            parent, parent_end = open_nodes[-1]
            if end <= parent_end:  # dependencies may cross, and brackets may not
                parent.children.append(node := Tree(found[start, end], []))
                open_nodes.append((node, end))
        if len(open_nodes) >= MAX_DEPTH:
            return None
        open_nodes[-1][0].children.append(Word(token.tag_ or "X", token.text))
    return root if root.children else None


def _constituents(token: Any) -> Iterator[_Constituent]:
    start, end = token.left_edge.i, token.right_edge.i + 1
    if token.dep_ in _MODIFIERS and token.head.i > token.i:
        return
    subjects = [child for child in token.lefts if child.dep_ in _SUBJECTS]
    if subjects:
        yield _Constituent(start, end, "S")
        yield _Constituent(subjects[-1].right_edge.i + 1, end, "VP")
    elif end - start > 1:
        yield _Constituent(start, end, {"N": "NP", "V": "VP", "I": "PP"}.get(token.tag_[:1], "X"))
    if token.tag_.startswith("NN"):
        modifiers = [child.left_edge.i for child in token.lefts if child.dep_ in _MODIFIERS]
        yield _Constituent(min([token.i, *modifiers]), token.i + 1, "NP")


# Constituency trees from stanza's English parser. Stanza is slow to import, so only the parser does.

BATCH_SIZE = 256

# Stanza's models know brackets as they are written, and would take `-lrb-` for a rare word.
_UNESCAPED = {token: bracket for bracket, token in BRACKETS.items()}
_OTHER_WAYS = "or use --parser-model DIR, --parser spacy or --trees FILE"


def installed(folder: Path | None = None) -> bool:
    """Whether an English constituency model is in `folder`, or else where stanza keeps its models."""
    return bool(find_spec("stanza")) and any((folder or _default_folder()).glob("en/constituency/*.pt"))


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


def usable() -> list[str]:
    """The parsers whose English models are here, the default first."""
    found = {"stanza": installed(), "spacy": find_spec("spacy") and find_spec(MODEL)}
    return [name for name, is_there in found.items() if is_there]
