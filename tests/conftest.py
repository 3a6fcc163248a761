import gc
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from captionplan.cli.app import main
from captionplan.data.dataset import Dataset
from captionplan.data.prepare import ParsingOptions, prepare
from captionplan.data.synthetic import synth
from captionplan.runtime import plugins
from captionplan.training.train import train
from captionplan.vision.extract import extract
from captionplan.vision.siglip2 import WindowSettings
from tests.samples import paint, quick_compcap, quick_recipe, quick_wordplan, see_in_fp32

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all of torch and Lightning


@pytest.fixture(autouse=True)
def no_installed_parser(monkeypatch, tmp_path):
    monkeypatch.setenv("STANZA_RESOURCES_DIR", str(tmp_path / "stanza"))


@pytest.fixture(autouse=True)
def own_parts_are_trusted():
    """By internal functions. A command, and `load` or `train` in Python, starts with no trust."""
    plugins.PROCESS.everything = True


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder of 40 synthetic scenes. Tests must not change it."""
    folder = tmp_path_factory.mktemp("data") / "scenes"
    synth(folder, 40)
    return folder


@pytest.fixture(scope="session")
def dataset(scenes):
    return Dataset.load(scenes)


@pytest.fixture(scope="session")
def finished_run(scenes, tmp_path_factory):
    """All four stages, barely trained. Tests may add records to it, and nothing else."""
    run = tmp_path_factory.mktemp("runs") / "run"
    train(quick_recipe(), scenes, run)
    return run


@pytest.fixture(scope="session")
def compcap_run(scenes, tmp_path_factory):
    run = tmp_path_factory.mktemp("compcap") / "run"
    train(quick_compcap(), scenes, run)
    return run


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Open a file with no network. The test fails if the page asks for another, or its script does."""
    page, faults = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def go(path):
        page.goto(path.as_uri())
        return page

    yield go
    page.context.close()
    assert not faults


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("CAPTIONPLAN_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data is absent: set CAPTIONPLAN_TEST_DATA")
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process. A traceback would surface as the test's failure."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["captionplan", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def tiny_detector(tmp_path_factory):
    """Settings for a real OWL-ViT that is tiny and untrained, so that nothing is downloaded."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import OwlViTConfig, OwlViTForObjectDetection, PreTrainedTokenizerFast

    from captionplan.vision.owlvit import DetectorSettings

    folder = tmp_path_factory.mktemp("owlvit")
    letters = ["?", *"abcdefghijklmnopqrstuvwxyz", "END"]
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, [], unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A END", special_tokens=[("END", 27)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="?").save_pretrained(folder)

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 28, "max_position_embeddings": 32, "bos_token_id": 0, "eos_token_id": 27}
    vision = sizes | {"image_size": 64, "patch_size": 8}
    model = OwlViTForObjectDetection(OwlViTConfig(text_config=text, vision_config=vision, projection_dim=16))
    torch.manual_seed(0)
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(folder)
    return DetectorSettings(model=str(folder), size=32, regions=4)


@pytest.fixture(scope="session")
def tiny_siglip_folder(tmp_path_factory):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

    folder = tmp_path_factory.mktemp("siglip")
    letters = ["_", "?", *"abcdefghijklmnopqrstuvwxyz"]
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, [], unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="_").save_pretrained(folder)

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 28, "pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    vision = sizes | {"image_size": 56, "patch_size": 4}
    torch.manual_seed(0)
    model = SiglipModel(SiglipConfig(text_config=text, vision_config=vision))
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.3)
    model.logit_scale.data.fill_(2.0)
    model.logit_bias.data.fill_(-1.0)
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def tiny_siglip(tiny_siglip_folder, monkeypatch):
    """The name of a real SigLIP that is tiny and untrained. Its cached vectors stay out of the user's."""
    cache = tiny_siglip_folder.parent / "cache"
    monkeypatch.setattr("captionplan.vision.siglip2.user_cache_path", lambda name: cache / name)
    see_in_fp32(monkeypatch)
    return str(tiny_siglip_folder)


@pytest.fixture(scope="session")
def painter_folder(tiny_siglip_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("painter")
    paint(folder / "photos", {"red": "a dog on the grass", "blue": "a boat near the beach"}, each=8)
    text = [
        "a zebra on the grass",
        "the grass near a dog",
        "a cat near a boat",
        "a dog and a boat on the beach",
    ]
    (folder / "text.txt").write_text("\n".join(text * 8))
    changes = ["model.width=32", "text.passes=40", "text.lr=0.01", "planner.passes=15", "captioner.passes=15"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("captionplan.vision.siglip2.user_cache_path", lambda name: folder / "cache")
        see_in_fp32(patch)
        extract(folder / "photos", folder / "features.h5", WindowSettings(str(tiny_siglip_folder)))
        files = [folder / "photos"], folder / "features.h5", {}, folder / "data"
        prepare(*files, min_count=1, parsing=ParsingOptions("none"), text_files=[folder / "text.txt"])
        train(quick_wordplan(*changes), folder / "data", folder / "run", "captioner")
    return folder


@pytest.fixture
def painter(painter_folder, tiny_siglip):
    """A folder whose `run` is word plans on the tiny SigLIP. Red `photos` are dogs, and blue ones boats."""
    return painter_folder
