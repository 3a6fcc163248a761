import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from captionplan.data.splits import read_split_list
from captionplan.runtime.errors import InputError
from captionplan.vision.labels import read_labels
from tests.samples import references as read_token_file

ROWS = [
    ("my dog.jpg#0", 'A "good" dog, wet; happy .'),
    ("my dog.jpg#1", "Dog #1\u2028runs"),
    ("2.JPG#0", "Caf\u00e9"),
]
CAPTIONS = {"my dog.jpg": [ROWS[0][1], ROWS[1][1]], "2.JPG": [ROWS[2][1]]}


def saved(folder, text, encoding="utf-8"):
    (folder / "file.txt").write_bytes(text.encode(encoding))
    return folder / "file.txt"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    separator=st.sampled_from(["\t", ",", ";", "|", " ", "    ", " , ", "\t\t"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\t\t\n", "\n,,\n"]),
    top=st.sampled_from([[], ["image\tcaption"], ["Captions, batch #2 of 3", "", "image,caption"]]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    quoted=st.booleans(),
)
def test_a_token_file_reads_the_same_however_it_was_saved(tmp_path, separator, ending, top, encoding, quoted):
    rows = [separator.join('"' + c.replace('"', '""') + '"' if quoted else c for c in row) for row in ROWS]
    assert read_token_file(saved(tmp_path, ending.join(top + rows), encoding)) == CAPTIONS


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("a.jpg#0\tA dog\nthat ran on\n", "utf-8", "line 2: expected"),
        ("a.jpg\tA dog\nb.jpg#0\tA cat\n", "utf-8", "line 1: expected"),
        ("a.jpg#0\t...\n", "utf-8", "no captions"),
        ("a.jpg#0\tA dog\tchecked\n", "utf-8", "line 1: there is a third column"),
        ("\n", "utf-8", "is empty"),
        ("a.jpg#0\tA dog", "utf-16-le", "Save it as UTF-8"),
        pytest.param("x" * 200_000, "utf-8", "over 100,000 characters", id="long"),
    ],
)
def test_a_faulty_token_file_is_refused_with_the_place(tmp_path, text, encoding, message):
    with pytest.raises(InputError, match=message):
        read_token_file(saved(tmp_path, text, encoding))


def test_names_may_hold_spaces_and_hashes_and_a_repeated_row_counts_once(tmp_path):
    path = saved(tmp_path, "my dog#0\tA dog\nTrip #2 a.jpg#0\tA cat\nmy dog#0\tA dog\nmy dog#1\tA dog")
    assert read_token_file(path) == {"my dog": ["A dog", "A dog"], "Trip #2 a.jpg": ["A cat"]}


@pytest.mark.parametrize("first", ["dog", "unknown.jpg", "391895", "typo1"])
def test_a_split_list_loses_its_title_but_never_an_image(tmp_path, first):
    path = saved(tmp_path, f'\ufeff2024 training list\r\nimage\r\n\r\n {first} ,\r\n"b.jpg"')
    assert read_split_list(path, "val", {"dog", "b.jpg"}.__contains__) == [first, "b.jpg"]


@pytest.mark.parametrize(
    "text",
    ["dog\ntraffic light\n", "\ufeff# Mine\r\nDog\r\n\r\n Traffic  Light\r\ndog", "dog, traffic light"],
)
def test_labels_read_the_same_however_they_were_typed(tmp_path, text):
    assert read_labels(saved(tmp_path, text)) == ["dog", "traffic light"]
