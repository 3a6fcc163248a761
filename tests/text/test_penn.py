import pytest

from captionplan.runtime.errors import InputError
from captionplan.text.trees import MAX_DEPTH, leaves, read_trees, to_brackets

A = '(ROOT (NP (DT A) (NN dog) (, ,) (`` ") (-LRB- -LRB-) (: ;)))'
B = "(ROOT (S (NP (NNS Cats)) (VP (VBP nap))))"
QUOTED = '"' + A.replace('"', '""') + '"'


def read(tmp_path, text):
    (tmp_path / "trees.txt").write_bytes(text.encode())
    return list(read_trees(tmp_path / "trees.txt"))


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}\n",
        f"\ufeff{A}\r\n\r\n,,\r\n{B}",
        f"{A}\r{B}\r",
        f"My trees (version 2)\n\nid\ttree\n  {A}  \n  {B}\n",
        f"1.jpg#0\t(A dog), here\t{A}\n2.jpg#0\tCats (two) nap\t{B}\n",
        f'1.jpg,"A dog, here",{QUOTED},0.9\n2.jpg,Cats nap,{B},0.8\n',
        f"{A}\t1.jpg\n{B};2.jpg\n",
        f"{A}\tA dog (brown)\n(())\n{B}\tCats\n",
        f"1.jpg\tA dog\t{A}\n2.jpg\tUnparsed\t\n3.jpg\tFailed\t(())\n4.jpg\tCats\t{B}\n",
        f"1.jpg {A}\n2.jpg {B}\n",
        f"{A}\n(ROOT\n  (S\n    (NP (NNS Cats))\n\t(VP (VBP nap))\n  )\n)\n",
        f"{A}\n( (S(NP(NNS Cats))(VP(VBP nap))) )\n",
    ],
)
def test_every_way_of_saving_gives_the_same_trees(tmp_path, text):
    assert list(map(to_brackets, read(tmp_path, text))) == [A, B]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (B[:-1], "not closed"),
        (B + ")", "a bracket too many"),
        (f"{B} {B}", "2 trees"),
        ("(NP (DT a) dog)", "'dog' has no tag"),
        ("(NP (DT a) (NN))", r"\(NN\) is empty"),
        ("Cats nap", "expected a tree"),
        ("(X " * MAX_DEPTH + "(NN dog)" + ")" * MAX_DEPTH, "nested over 200"),
        ("(X " * 30_000, "nested over 200"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_tree_is_refused_with_its_line(tmp_path, second, message):
    with pytest.raises(InputError, match=rf"trees\.txt, line 3: .*{message}"):
        read(tmp_path, f"{A}\n\n{second}\n{A}\n")


@pytest.mark.parametrize("first", [A[1:], "(NP a dog"])
def test_a_bad_first_tree_is_not_taken_for_a_title(tmp_path, first):
    with pytest.raises(InputError, match="line 1"):
        read(tmp_path, f"{first}\n{B}\n")


def test_the_deepest_tree_allowed_is_read(tmp_path):
    (tree,) = read(tmp_path, "(X " * (MAX_DEPTH - 1) + "(NN dog)" + ")" * (MAX_DEPTH - 1))
    assert [word.text for word in leaves(tree)] == ["dog"]
    assert to_brackets(tree).count("(") == MAX_DEPTH


def test_a_file_of_captions_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no trees"):
        read(tmp_path, "1.jpg#0\tA dog (brown)\n")
