"""A file that is the wrong thing is called what it is, and one that is only awkward is read."""

import io
import json
import pickle
import struct
import zlib

import numpy as np
import pytest
import torch

from captionplan.data.splits import read_split_list
from captionplan.runtime.errors import InputError
from captionplan.runtime.plugins import resolve
from captionplan.vision.features import FeatureFile
from captionplan.vision.photos import read_photo
from tests.samples import references

CAPTIONS = {"a.jpg": ["a dog on it"], "b.jpg": ["the cat"]}


def dumped(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (pickle.dumps(CAPTIONS), "a Python pickle"),
        (dumped(lambda file: np.save(file, np.ones(2))), "a NumPy array"),
        (dumped(lambda file: np.savez(file, a=np.ones(2))), "a file of NumPy arrays"),
        (dumped(lambda file: torch.save({"a": torch.ones(2)}, file)), "a PyTorch file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_binary_file_is_named(tmp_path, content, what):
    (path := tmp_path / "file.bin").write_bytes(content)
    for read in (references, lambda path: read_split_list(path, "val", bool)):
        with pytest.raises(InputError, match=f"is {what}, which is not read"):
            read(path)


def test_a_parquet_file_that_is_cut_short_is_named(tmp_path):
    (path := tmp_path / "file.bin").write_bytes(b"PAR1\x15\x04\x15\xa0")
    with pytest.raises(InputError, match="is not a whole Parquet file"):
        references(path)


@pytest.mark.parametrize(
    "content",
    [
        {"image": {"0": "a.jpg", "1": "b.jpg"}, "caption": {"1": "the cat", "0": "a dog on it"}},
        {"image": ["a.jpg", "b.jpg"], "caption": ["a dog on it", "the cat"]},
        {"columns": ["image", "caption"], "data": [["a.jpg", "a dog on it"], ["b.jpg", "the cat"]]},
        {"a.jpg": ["a", "dog", "on", "it"], "b.jpg": [["the", "cat"]]},
    ],
)
def test_data_frames_and_lists_of_words_in_json(tmp_path, content):
    (tmp_path / "c.json").write_text(json.dumps(content))
    assert references(tmp_path / "c.json") == CAPTIONS


@pytest.mark.parametrize(
    "text",
    [
        "image,is_val\na.jpg,True\nc.jpg,False\nb.jpg,TRUE\n",
        "name;train;valid\nc.jpg;1;0\na.jpg;0;1\nb.jpg;0;1\n",
        "a.jpg, b.jpg\n",
        "['a.jpg', 'b.jpg']",
    ],
)
def test_split_lists_with_flags_or_on_one_line(tmp_path, text):
    (tmp_path / "val.txt").write_text(text)
    assert read_split_list(tmp_path / "val.txt", "val", bool) == ["a.jpg", "b.jpg"]


def test_our_own_files_and_folders_in_the_wrong_place(scenes, tmp_path):
    with pytest.raises(InputError, match=r"a captionplan dataset file\. Give its folder"):
        references(scenes / "dataset.json")
    with pytest.raises(InputError, match="a folder with no captions"):
        references(tmp_path)
    (tmp_path / "features.tsv").write_text("1\t2\n")
    with pytest.raises(InputError, match="`captionplan import` makes one"):
        FeatureFile(tmp_path / "features.tsv")


def test_boxes_with_a_width_and_height_are_refused_and_info_files_are_left_out(tmp_path, cli):
    (folder := tmp_path / "arrays").mkdir()
    np.savez(folder / "1.npz", x=np.ones((2, 8)), bbox=np.array([[300, 200, 50, 40], [10, 10, 90, 90]]))
    assert "not a width and height" in cli("import", folder, "--out", tmp_path / "f.h5").err
    np.savez(folder / "1.npz", x=np.ones((2, 8)))
    np.save(folder / "1_info.npy", {"objects": []})
    assert cli("import", folder, "--out", tmp_path / "f.h5").status == 0


def test_empty_captions_in_results_draw_a_warning(tmp_path, cli):
    (tmp_path / "truth.json").write_text(json.dumps(CAPTIONS))
    (tmp_path / "r.json").write_text('{"a.jpg": "a dog", "b.jpg": null}')
    err = cli("score", "--references", tmp_path / "truth.json", "--results", tmp_path / "r.json").err
    assert "1 of the 2 captions" in err


def test_12_bits_in_a_png_with_transparency(tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = np.array([[4095, 2048, 0, 65535]], ">u2").tobytes()
    parts = {
        b"IHDR": struct.pack(">IIBBBBB", 1, 1, 16, 6, 0, 0, 0),
        b"IDAT": zlib.compress(b"\0" + pixels),
        b"IEND": b"",
    }
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts.items()))
    assert read_photo(tmp_path / "a.png").getpixel((0, 0)) == (255, 136, 0)


@pytest.mark.parametrize(
    ("name", "message"),
    [("json:Lods", "spelling of Lods"), ("mine.py:Thing", "no .py"), ("nowhere_at_all:Thing", "PYTHONPATH")],
)
def test_why_a_class_was_not_found(name, message):
    with pytest.raises(InputError, match=message):
        resolve("model.name", name, {})
