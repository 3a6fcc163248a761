import pytest

from captionplan.text.tokens import as_sentence, tokenize, usual_spellings


def test_a_first_word_and_a_caption_in_one_case_teach_nothing():
    captions = [
        "Ein Hund in London. Er bellt.",
        "ein hund",
        "ein hund",
        "EIN HUND IN",
        "Da ist ein T-Shirt im TV",
    ]
    assert usual_spellings(captions) == {"hund": "Hund", "london": "London", "t-shirt": "T-Shirt", "tv": "TV"}


@pytest.mark.parametrize(
    "text", ["A dog's toy (red) isn't on TV.", "Über 5% cannot pay $3.", "2 dogs.", "एक कुत्ता।"]
)
def test_a_sentence_comes_back_from_its_words(text):
    assert as_sentence(" ".join(tokenize(text)), {"tv": "TV"}) == text


def test_capitals_inside_a_word_or_after_a_title_are_learnt():
    spellings = usual_spellings(["iPhone of Mr. O'Neil at AT&T", "NASA's flag (Big one)."])
    said = as_sentence("iphone of mr. o'neil at at&t by nasa 's flag", spellings)
    assert said == "iPhone of Mr. O'Neil at AT&T by NASA's flag."


def test_a_script_with_no_spaces_gets_none():
    assert as_sentence("一 只 狗 。", {}) == "一只狗。"
