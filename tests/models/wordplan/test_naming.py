import json

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import captionplan
from captionplan.data.vocabulary import EOS, PAD, SPECIALS
from captionplan.models.captions import Caption, PlanStep
from captionplan.models.request import own_names
from captionplan.models.wordplan.bank import load_bank
from captionplan.models.wordplan.naming import filled, narrowed
from captionplan.models.wordplan.settings import NamingSettings, Tuning
from captionplan.models.wordplan.sighting import Name, Sighting
from captionplan.models.wordplan.slots import DRAWS, SLOTS, Slots
from captionplan.models.wordplan.words import content_words, follows, training_plans
from captionplan.runtime.errors import InputError
from captionplan.text.tokens import as_sentence

BEAGLE = Name("beagle", "animal", 0.9, broader=["hound", "dog"])


@pytest.fixture(scope="module")
def bank():
    return load_bank("things-1")


def seen(bank, *names):
    """A photo that is equally like each of the names."""
    cosines = bank.cosines(torch.eye(768))[:, [bank.rows[name] for name in names]]
    apart = cosines - bank.cosines(torch.eye(768)).mean(dim=1, keepdim=True)
    photo = apart @ torch.linalg.solve(apart.T @ apart, torch.ones(len(names)))
    return Sighting(bank, F.normalize(photo, dim=0), NamingSettings(usual_weight=0, everyday_bonus=0))


def test_the_bank_has_many_names_and_knows_their_kinds(bank):
    assert len(bank.names) > 15_000
    assert "dog" in [bank.names[row] for row in bank.above(bank.rows["beagle"])]
    assert [bank.kind(bank.rows[name]) for name in ("puffin", "kayak", "pretzel")] == ["bird", "boat", "food"]
    shares = bank.with_kinds(F.one_hot(torch.tensor([bank.rows["beagle"]]), len(bank.names)).float())[0]
    assert set(shares.nonzero()[:, 0].tolist()) == {bank.rows["beagle"], *bank.above(bank.rows["beagle"])}


def test_a_name_is_only_as_specific_as_the_evidence(bank):
    assert seen(bank, "beagle").names()[0].text == "beagle"
    unclear = seen(bank, "beagle")
    rows = torch.tensor([bank.rows[name] for name in ("beagle", "poodle", "pug", "dalmatian", "collie")])
    unclear.own = torch.zeros(len(bank.names)).index_fill(0, rows, 0.2)
    unclear.shares = bank.with_kinds(unclear.own[None])[0]
    assert unclear.names()[0].text == "dog"


def test_a_slot_is_a_whole_noun_and_a_closed_plan_has_every_content_word(bank):
    words = [*SPECIALS, *["a", "teddy", "bear", "dog", "on", "the", "couch", "with"], *SLOTS.values()]
    caption = [words.index(word) for word in ["a", "dog", "on", "the", "couch", "with", "a", "teddy", "bear"]]
    nouns = torch.tensor([word in ("teddy", "bear", "dog", "couch") for word in words])
    slots, content = Slots(words, nouns, bank, NamingSettings()), content_words(words)
    draws = torch.rand(400, 11 + DRAWS, generator=torch.Generator().manual_seed(0))
    captions, plans = training_plans(torch.tensor([[*caption, EOS]] * 400), content, draws, Tuning(), slots)
    texts = set()
    for own, plan in zip(captions.tolist(), plans.tolist(), strict=True):
        texts.add(" ".join(words[i] for i in own if i not in (PAD, EOS)))
        assert EOS in own
        if EOS in plan:
            assert {word for word in own if content[word]} <= set(plan)
        if 3 not in own:
            assert follows([word for word in plan if word != PAD], own)
    assert {"a dog", "a kind:animal", "a dog on the kind:furniture"} <= texts
    assert not any("teddy kind" in text or "kind:thing bear" in text for text in texts)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a small brown dog laying on a couch", "a beagle laying on a couch"),
        ("a man with the dog", "a man with the beagle"),
        ("a hot dog on a plate", None),
        ("a dog bed on the floor", None),
        ("two dogs in a field", None),
    ],
)
def test_a_name_replaces_only_a_whole_broader_phrase(caption, expected):
    made = narrowed(Caption(0, caption, [PlanStep("dog")]), BEAGLE)
    assert (made and (made.caption, made.plan[0].label)) == (expected and (expected, "beagle"))


@pytest.mark.parametrize(
    ("name", "bare", "expected"),
    [
        ("ostrich", False, "An ostrich on a table."),
        ("unicycle", False, "A unicycle on a table."),
        ("LED lamp", False, "An LED lamp on a table."),
        ("8-cup pot", False, "An 8-cup pot on a table."),
        ("sunglasses", True, "Sunglasses on a table."),
        ("iPhone 15 Pro", False, "An iPhone 15 Pro on a table."),
        ("Dr. Pepper", True, "Dr. Pepper on a table."),
        ("M&M's (mini)", True, "M&M's (mini) on a table."),
    ],
)
def test_a_name_gets_its_article_and_its_own_spelling(name, bare, expected):
    made = filled(Caption(0, "a kind:thing on a table"), [Name(name, "thing", 1, bare)])
    assert as_sentence(made.caption, {}, made.names) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Red Panda\nX-200, blue\n",
        '\ufeffName\r\n\r\nRed Panda,\r\n"X-200, blue"\r\nred panda\r\n',
        "# mine\n  Red   Panda\rX-200, blue",
    ],
)
def test_a_file_of_names_is_read_as_people_save_it(tmp_path, text):
    (path := tmp_path / "names.csv").write_bytes(text.encode())
    assert own_names(path) == ["Red Panda", "X-200, blue"]


@pytest.mark.parametrize(("text", "message"), [("\n", "no names"), ("a\nb\t4.50\n", "line 2: give one name")])
def test_a_file_that_is_no_list_of_names_is_refused(tmp_path, text, message):
    (path := tmp_path / "names.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        own_names(path)


def test_a_model_with_no_bank_refuses_names(painter):
    with pytest.raises(InputError, match=r'`words`.*load\("wordplan"\)'):
        captionplan.load(painter / "run").caption(painter / "photos" / "red0.png", words=["Rex"])


@pytest.mark.real_data
def test_the_default_model_names_what_it_never_learnt(real_data, cli, tmp_path):
    model, tench = captionplan.load(), real_data / "things" / "photos" / "n01440764.jpg"
    assert "tench" not in model.method.vocabulary.words
    result = model.caption(tench)
    assert (result.caption.startswith("A tench"), result.unsure) == (True, False)
    assert model.caption(Image.new("RGB", (300, 200), "white")).caption == "A blank picture."
    assert not {"tench", "dog", "bird", "banana"} & set(
        model.caption(tench, ban=["tench"], cased=False).caption.split()
    )
    typed = model.caption(tench, plan=["corkscrew"])
    assert (typed.caption, typed.unsure) == ("A corkscrew.", True)
    (names := tmp_path / "names.txt").write_text("Teapot\nGolden TENCH\n")
    (own,) = json.loads(cli("caption", tench, "--words", names, "--json").out)
    assert "Golden TENCH" in own["caption"]


@pytest.mark.real_data
def test_names_obey_bans_and_plans(real_data):
    model, pelican = captionplan.load(), real_data / "things" / "photos" / "n02051845.jpg"
    assert "pelican is" in model.caption(pelican).caption
    assert "pelican is" not in model.caption(pelican, ban=["pelican is"]).caption
    both = model.caption(pelican, plan=["flamingo", "pelican"]).caption
    assert both.index("flamingo") + len("flamingo ") < both.index("pelican")
    words = ["Great White Pelican"]
    assert words[0] in model.caption(pelican, words=words, plan=["great white pelican"]).caption
    assert model.caption(pelican, words=["pelicans"]).caption.startswith("Pelicans")
    blank = Image.new("RGB", (300, 200), "white")
    assert model.caption(blank, ban=["blank"]).caption == "An image."
    assert model.caption(blank, plan=["pelican"]).caption == "A pelican."
