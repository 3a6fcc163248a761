"""What people type and read, as against the scorer's tokens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import captionplan
from captionplan.experiments.given_plans import read_plans
from captionplan.models.captions import Caption, PlanStep, ScoredStep, read_plan
from captionplan.text.tokens import as_text, as_words, tokenize

TOKENS = "a dog 's n't ca can not gon na -lrb- -rrb- -lsb- -rsb- 5 3.5 % $ t-shirt u.s. 'll &"


@pytest.mark.parametrize("text", ["a dog's toy (red) can't cost $5", "50% [or so] cannot fit", "a plain one"])
def test_a_caption_reads_as_people_write(text):
    made = Caption(0, " ".join(tokenize(text)))
    assert (made.caption, made.words, as_text(text)) == (text, tokenize(text), text)


@given(st.lists(st.sampled_from(TOKENS.split()), max_size=8))
def test_text_is_scored_as_its_words_are(words):
    text = as_text(" ".join(words))
    assert (tokenize(text), as_words(text), as_text(text)) == (tokenize(" ".join(words)), words, text)


def test_only_a_number_alone_or_after_a_hash_is_a_region():
    assert read_plan("bus 42, Route 66, 747 400 jet, 3") == [
        *map(PlanStep, ["bus 42", "route 66", "747 400 jet"]),
        PlanStep(region=3),
    ]
    assert read_plan("bus 42 #3 #1 0") == [
        PlanStep("bus 42", region=3),
        PlanStep(region=1),
        PlanStep(region=0),
    ]


def test_a_printed_plan_can_be_pasted_back():
    printed = " > ".join(map(str, [ScoredStep("bus 42", confidence=0.5), PlanStep("dog 's bowl", region=2)]))
    assert printed == "bus 42 (0.50) > dog's bowl #2"
    assert read_plan(printed) == [PlanStep("bus 42"), PlanStep("dog's bowl", region=2)]


@pytest.mark.parametrize("cell", ["bus 42 > boeing 747 400", "['bus 42' 'boeing 747 400']"])
def test_a_file_of_plans_keeps_numbers_in_names(cell, dataset, tmp_path):
    (tmp_path / "plans.csv").write_text(f"image_id,plan\n{dataset.images[0].id},{cell}\n")
    assert read_plans(tmp_path / "plans.csv", dataset, [0]) == {
        0: [PlanStep("bus 42"), PlanStep("boeing 747 400")]
    }


def test_typed_words_come_out_as_they_were_typed(painter):
    model, photo = captionplan.load(painter / "run"), painter / "photos" / "red0.png"
    assert "dog's grass" in model.caption(photo, plan="dog's grass").caption
    result = model.caption(photo, plan="The dog, McGrass", cased=True)
    assert "McGrass" in result.caption
    assert "dog" in result._repr_html_()
