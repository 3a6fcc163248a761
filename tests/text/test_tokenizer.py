# ruff: noqa: RUF001
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captionplan.text.tokens import tokenize

# As the Java tokenizer splits them, which the last test checks where there is Java.
SCRIPTS = {
    "काली बिल्ली मेज़ पर सोती है।": "काली बिल्ली मेज़ पर सोती है ।",
    "একটি কালো বিড়াল ঘুমাচ্ছে।": "একটি কালো বিড়াল ঘুমাচ্ছে ।",
    "ஒரு கருப்பு பூனை தூங்குகிறது.": "ஒரு கருப்பு பூனை தூங்குகிறது",
    "నల్ల పిల్లి": "నల్ల పిల్లి",
    "કાળી બિલાડી": "કાળી બિલાડી",
    "แมวดำ นอน อยู่ บน โต๊ะ": "แมวดำ นอน อยู่ บน โต๊ะ",
    "قِطَّةٌ سَوْدَاءُ، تَنَامُ؟": "قِطَّةٌ سَوْدَاءُ ، تَنَامُ ؟",
    "חָתוּל שָׁחוֹר": "חָתוּל שָׁחוֹר",
    "Чёрная ко́шка, «тихо».": "чёрная ко́шка тихо",
    "Ológbò ẹ̀kọ́ ¡sí!": "ológbò ẹ̀kọ́ ¡ sí",
    "白 猫，在 睡觉。": "白 猫 ， 在 睡觉 。",
}


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A man's T-shirt, wet.", "a man 's t-shirt wet"),
        ("It can't; he cannot", "it ca n't he can not"),
        ('A "STOP" sign (red)', "a stop sign -lrb- red -rrb-"),
        ("1,000 dogs at 10:30 in the U.S.", "1,000 dogs at 10:30 in the u.s."),
        ("the dog\u2019s caf\u00e9\r\nand\u2028more", "the dog 's caf\u00e9 and more"),
        ("dogs -- cats ...", "dogs cats"),
        ("An AT&T sign on W. Centre Rd. for plan B.", "an at&t sign on w. centre rd. for plan b"),
        ("<start> a UNK b&w ma'am gonna &amp; <end>", "<start> a unk b & w ma'am gon na & <end>"),
        ("a ||| b", "a | | | b"),
        *SCRIPTS.items(),
        ("കറുത്ത പൂച്ച ಬೆಕ್ಕು", "കറുത്ത പൂച്ച ಬೆಕ್ಕು"),  # Java breaks these at their marks
    ],
)
def test_known_splits(caption, words):
    assert tokenize(caption) == words.split()


@given(
    st.lists(st.sampled_from(["Dog", "'s", "can't", "t-shirt", "(", ")", ",", ".", "3.5", "Mr.", " ", " "]))
)
def test_a_written_caption_is_scored_as_the_words_it_was_written_with(parts):
    words = tokenize(" ".join(parts))
    assert tokenize(" ".join(words)) == words


@given(st.text(), st.sampled_from([" ", "\n", "\r", "\u2028", "\v", "\x85"]))
def test_any_text_gives_words_with_no_space_or_separator_in_them(text, gap):
    words = tokenize(f"dog{gap}{text}{gap}cat")
    assert (words[0], words[-1]) == ("dog", "cat")
    assert " ".join(words).split() == words
    assert not any("||" in word for word in words)


@pytest.mark.real_data
@pytest.mark.skipif(not shutil.which("java"), reason="pycocoevalcap's tokenizer needs Java")
def test_real_captions_split_as_in_pycocoevalcap(real_data):
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    lines = (real_data / "flickr8k" / "Flickr8k.token.txt").read_text().splitlines()
    coco = json.loads((real_data / "coco" / "captions_val2017.json").read_text())["annotations"]
    captions = [line.split("\t")[1] for line in lines] + [entry["caption"] for entry in coco] + list(SCRIPTS)
    theirs = PTBTokenizer().tokenize({i: [{"caption": caption}] for i, caption in enumerate(captions)})
    differing = [caption for i, caption in enumerate(captions) if tokenize(caption) != theirs[i][0].split()]
    assert differing == []
