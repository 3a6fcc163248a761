"""A real stanza pipeline over tiny untrained models: this tests the plumbing, not the parses."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from captionplan.runtime.errors import InputError
from captionplan.text import parsers, trees
from captionplan.text.parsers import BATCH_SIZE, StanzaParser, installed
from captionplan.text.tokens import tokenize
from captionplan.text.trees import MAX_PARSED_WORDS, from_brackets, leaves, to_brackets

TREEBANK = "(ROOT (S (NP (DT a) (NN dog)) (VP (VBZ sees) (NP (DT a) (NN cat)))))"
TAGGED = [("a", "DET", "DT"), ("dog", "NOUN", "NN"), ("sees", "VERB", "VBZ")]
FILES = ["resources.json", "en/pretrain/tiny.pt", "en/pos/tiny.pt", "en/constituency/tiny.pt"]


def save_tagger(path, vectors):
    from stanza import Document
    from stanza.models import tagger
    from stanza.models.pos.data import Dataset
    from stanza.models.pos.trainer import Trainer

    sizes = [
        "hidden",
        "deep_biaff_hidden",
        "composite_deep_biaff_hidden",
        "word_emb",
        "tag_emb",
        "transformed",
    ]
    args = tagger.parse_args(["--shorthand=en_tiny", "--no_char", *(f"--{size}_dim=4" for size in sizes)])
    sentence = [
        {"id": i, "text": text, "upos": upos, "xpos": xpos, "feats": "Number=Sing"}
        for i, (text, upos, xpos) in enumerate(TAGGED, start=1)
    ]
    vocab = Dataset.init_vocab([Document([sentence])], args)
    Trainer(args=args, vocab=vocab, pretrain=vectors, device="cpu").save(str(path))


def save_parser(path, vectors_path):
    from stanza.models import constituency_parser
    from stanza.models.common.foundation_cache import FoundationCache
    from stanza.models.constituency.parser_training import build_trainer
    from stanza.models.constituency.tree_reader import read_trees

    sizes = ["hidden_size", "transition_hidden_size", "tag_embedding_dim", "delta_embedding_dim"]
    flags = ["--shorthand=en_tiny", "--cpu", "--no_multistage", f"--wordvec_pretrain_file={vectors_path}"]
    args = constituency_parser.parse_args([*flags, *(f"--{size}=8" for size in sizes)])
    treebank = read_trees(TREEBANK)
    trainer, *_ = build_trainer(args, treebank, treebank, [], FoundationCache(), None)
    trainer.save(str(path), save_optimizer=False)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder laid out as stanza's download leaves it. Tests must not change it."""
    import torch
    from stanza.models.common.pretrain import Pretrain, PretrainedWordVocab

    folder = tmp_path_factory.mktemp("stanza")
    paths = {
        kind: folder / "en" / kind / "tiny.pt" for kind in ("tokenize", "pretrain", "pos", "constituency")
    }
    for path in paths.values():
        path.parent.mkdir(parents=True)
    torch.manual_seed(0)
    vocab = PretrainedWordVocab(["a", "dog", "sees", "cat"])
    vectors = Pretrain(vocab=vocab, emb=torch.randn(len(vocab), 4))
    vectors.save(str(paths["pretrain"]))
    save_tagger(paths["pos"], vectors)
    save_parser(paths["constituency"], paths["pretrain"])
    paths["tokenize"].touch()  # downloaded, but not read when the words come already split

    english = {
        kind: {"tiny": {"md5": hashlib.md5(path.read_bytes()).hexdigest()}} for kind, path in paths.items()
    }
    for kind in ("pos", "constituency"):
        english[kind]["tiny"]["dependencies"] = [{"model": "pretrain", "package": "tiny"}]
    english["packages"] = {"default": dict.fromkeys(["tokenize", "pos", "constituency"], "tiny")}
    (folder / "resources.json").write_text(json.dumps({"url": "{lang}/{filename}", "en": english}))
    return folder


@pytest.fixture(autouse=True)
def downloads(models, monkeypatch):
    """Serves `models` in place of the network, and lists the files that were asked for."""
    asked = []

    def download_file(url, path, *_):
        asked.append("resources.json" if url.endswith(".json") else url)
        shutil.copy(models / asked[-1], path)

    monkeypatch.setattr("stanza.resources.common.download_file", download_file)
    return asked


@pytest.fixture
def parser(models):
    return StanzaParser(models)


@pytest.fixture
def sent(parser, monkeypatch):
    """The batches that reach the pipeline, which still runs."""
    batches = []
    process = parser._pipeline.process

    def recorded(batch, *rest):
        batches.append(batch)
        return process(batch, *rest)

    monkeypatch.setattr(parser._pipeline, "process", recorded)
    return batches


@pytest.fixture
def copied(models, tmp_path):
    return shutil.copytree(models, tmp_path / "models")


def words(tree):
    return None if tree is None else [word.text for word in leaves(tree)]


def refusal(*arguments, **options):
    with pytest.raises(InputError) as raised:
        StanzaParser(*arguments, **options)
    message = str(raised.value)
    assert "\n" not in message
    assert all(flag in message for flag in ("--parser-model DIR", "--parser spacy", "--trees FILE"))
    return message


def test_the_leaves_are_the_tokens(parser):
    captions = [
        "A dog sees a cat.",
        "Dog",
        "A dog (brown) sees [two] {cats} -LRB- again",
        "The dog's owner can't, and cannot, see it",
        "A café sign: 1,000 <unk> | $3.50 _ a=b",
        "Two lines.\n\nOne caption.",
    ]
    parsed = list(parser.parse(captions))
    assert [words(tree) for tree in parsed] == [tokenize(caption) for caption in captions]
    for tree in parsed:
        assert tree.label == "ROOT"
        assert from_brackets(to_brackets(tree)) == tree


def test_stanza_sees_brackets_as_they_are_written(parser, sent):
    list(parser.parse(["(a) [dog] {runs}"]))
    assert sent == [[["(", "a", ")", "[", "dog", "]", "{", "runs", "}"]]]


def test_captions_left_out_do_not_shift_the_others(parser):
    longest = ["dog"] * MAX_PARSED_WORDS
    captions = ["a cat", "", "a dog sees", " ... ", " ".join([*longest, "dog"]), " ".join(longest), "cat"]
    expected = [["a", "cat"], None, ["a", "dog", "sees"], None, None, longest, ["cat"]]
    assert [words(tree) for tree in parser.parse(captions)] == expected


def test_nothing_to_parse(parser):
    assert list(parser.parse([])) == []
    assert list(parser.parse(["", "."])) == [None, None]


def test_batches_are_parsed_in_order_and_only_when_needed(parser, sent):
    captions = [f"{'a ' * (i % 3)}dog{i}" for i in range(BATCH_SIZE + 3)]
    results = parser.parse(captions)
    assert sent == []
    first = next(results)
    assert len(sent) == 1
    assert [words(tree) for tree in (first, *results)] == [caption.split() for caption in captions]
    assert [len(batch) for batch in sent] == [BATCH_SIZE, 3]


def test_a_tree_is_kept_only_if_it_is_shallow_enough_to_read_back(parser, monkeypatch):
    def depth(node):
        return 1 + max(map(depth, getattr(node, "children", [])), default=0)

    captions = ["dog", "a dog sees a cat and a cat sees a dog", "cat"]
    before, deep, after = parser.parse(captions)
    for module in (parsers, trees):
        monkeypatch.setattr(module, "MAX_DEPTH", depth(deep))
    assert list(parser.parse(captions)) == [before, from_brackets(to_brackets(deep)), after]
    monkeypatch.setattr(parsers, "MAX_DEPTH", depth(deep) - 1)
    assert list(parser.parse(captions)) == [before, None, after]


def test_by_default_it_is_silent_and_downloads_nothing(models, downloads, monkeypatch, capfd, caplog):
    import stanza

    monkeypatch.setenv("STANZA_RESOURCES_DIR", str(models))
    parser = StanzaParser()
    assert words(next(parser.parse(["a dog"]))) == ["a", "dog"]
    assert parser.name == f"stanza {stanza.__version__}"
    assert (downloads, caplog.messages, *capfd.readouterr()) == ([], [], "", "")


def test_installed(models, copied, tmp_path, monkeypatch):
    (copied / "en/constituency/tiny.pt").unlink()
    monkeypatch.setenv("STANZA_RESOURCES_DIR", str(models))
    assert installed()
    assert not installed(copied)
    assert not installed(tmp_path / "absent")
    monkeypatch.setenv("STANZA_RESOURCES_DIR", str(copied))
    assert not installed()
    assert installed(models)


def test_the_default_folder_is_stanzas_own(monkeypatch):
    from stanza.resources.common import USER_CACHE_DIR

    monkeypatch.delenv("STANZA_RESOURCES_DIR", raising=False)
    assert parsers._default_folder() == Path(USER_CACHE_DIR, "resources")


def test_looking_for_the_model_imports_neither_stanza_nor_torch(monkeypatch):
    monkeypatch.delenv("STANZA_RESOURCES_DIR", raising=False)
    script = (
        "import sys; from captionplan.text.parsers import installed; installed(); "
        "assert not {'stanza', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_model_says_how_to_get_it(tmp_path, downloads):
    message = refusal(tmp_path)
    assert f"is not in {tmp_path}" in message
    assert "--parser stanza --download-parser" in message
    assert downloads == []


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_reported_and_the_remedy_works(copied, name, downloads, caplog):
    (copied / name).write_bytes((copied / name).read_bytes()[:200])
    assert "--parser stanza --download-parser" in refusal(copied)
    assert (downloads, caplog.messages) == ([], [])
    StanzaParser(copied, download=True)
    assert set(downloads) == {"resources.json", name}


@pytest.mark.parametrize("name", FILES[:-1])
def test_a_missing_companion_file_is_not_fetched(copied, name, downloads):
    (copied / name).unlink()
    assert "incomplete or damaged" in refusal(copied)
    assert downloads == []


def test_resources_that_name_no_parser(copied):
    resources = json.loads((copied / "resources.json").read_text())
    del resources["en"]["packages"]["default"]["constituency"]
    (copied / "resources.json").write_text(json.dumps(resources))
    assert "names no parser" in refusal(copied)


def test_a_download_fills_a_new_folder(tmp_path):
    parser = StanzaParser(tmp_path / "new", download=True)
    assert installed(tmp_path / "new")
    assert words(next(parser.parse(["a dog"]))) == ["a", "dog"]


def test_a_failed_download(tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError("no route\nto the host")

    monkeypatch.setattr("stanza.resources.common.download_file", offline)
    assert "could not be downloaded" in refusal(tmp_path, download=True)
    assert not installed(tmp_path)


def test_prepare_uses_an_installed_model_by_default(models, cli, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STANZA_RESOURCES_DIR", str(models))
    (tmp_path / "captions").write_text(
        "".join(f"scene0000{i}#0\tA dog runs on the grass.\n" for i in range(3))
    )
    lists = []
    for i, split in enumerate(("train", "val", "test")):
        (tmp_path / split).write_text(f"scene0000{i}")
        lists += [f"--{split}", split]
    options = ["--captions", "captions", "--features", scenes / "features.h5", "--min-count", 1]
    result = cli("prepare", *options, *lists, "--out", "out")
    # Whether an untrained tagger finds a noun is luck.
    assert "trees: parser stanza" in result.out or "with a noun phrase from stanza" in result.err
