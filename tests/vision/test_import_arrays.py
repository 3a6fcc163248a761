import base64
import json

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from captionplan.vision.features import FeatureFile

IDS = ["b7.jpg", "a3.jpg", "trip/c5.jpg"]
STACK = np.random.default_rng(0).integers(9, size=(3, 5, 32)).astype(np.float32)
BOXES = np.tile(np.array([0, 0, 0.5, 1], np.float32), (3, 5, 1))


def save(path, arrays):
    if path.suffix == ".safetensors":
        save_file({name: torch.tensor(array).bfloat16() for name, array in arrays.items()}, path)
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".npy":
        np.save(path, *arrays.values())
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


@pytest.fixture
def imported(cli, tmp_path):
    def run(*arguments):
        shown = cli("import", *arguments, "--out", tmp_path / "out.h5", "--overwrite")
        if shown.status:
            return shown.err
        file = FeatureFile(tmp_path / "out.h5")
        return {image_id: file[row] for row, image_id in enumerate(file.ids)}

    return run


def check(found, boxes):
    assert sorted(found) == sorted(IDS)
    for image_id, features in zip(IDS, STACK, strict=True):
        assert np.array_equal(found[image_id].features, features)
        assert np.array_equal(found[image_id].boxes, BOXES[0] * boxes)


@pytest.mark.parametrize("suffix", [".h5", ".safetensors", ".npz"])
@pytest.mark.parametrize("pattern", ["{id}", "{id}/{part}", "{part}/{id}"])
def test_one_array_or_group_an_image(imported, tmp_path, suffix, pattern):
    parts = {"boxes": BOXES, "features": STACK}
    arrays = {pattern.format(id=i, part=p): own[row] for p, own in parts.items() for row, i in enumerate(IDS)}
    check(imported(save(tmp_path / f"in{suffix}", arrays)), boxes="part" in pattern)


@pytest.mark.parametrize("suffix", [".h5", ".safetensors", ".npy"])
@pytest.mark.parametrize(
    "listed",
    [
        "\ufeffimage\r\n" + "\r\n".join(IDS),
        ",image\n" + "".join(f"{i},{name}\n" for i, name in enumerate(IDS)),
        json.dumps(IDS),
        json.dumps({name: IDS.index(name) for name in sorted(IDS)}),
    ],
)
def test_a_stacked_array_with_a_list_of_ids(imported, tmp_path, suffix, listed):
    (tmp_path / "ids.txt").write_text(listed, encoding="utf-8")
    path = save(tmp_path / f"in{suffix}", {"image_features": STACK})
    check(imported(path, "--ids", tmp_path / "ids.txt"), boxes=False)


def test_a_stacked_array_with_its_own_ids_and_boxes(imported, tmp_path):
    check(imported(save(tmp_path / "in.h5", {"features": STACK, "boxes": BOXES, "ids": IDS})), boxes=True)


def test_missing_ids_are_asked_for(imported, tmp_path):
    path = save(tmp_path / "in.npy", {"features": STACK})
    assert "list their ids with --ids" in imported(path)
    (tmp_path / "ids.txt").write_text("\n".join(["image", *IDS[:2]]))
    assert "stacks 3 images" in imported(path, "--ids", tmp_path / "ids.txt")


@pytest.mark.parametrize(
    ("shape", "axis", "expected"),
    [
        ((96, 4, 4), None, (16, 96)),
        ((1, 96, 4, 4), None, (16, 96)),
        ((4, 6, 96), None, (24, 96)),
        ((96,), None, (1, 96)),
        ((8, 8, 8), None, "--width-axis"),
        ((512, 49), None, "--width-axis"),
        ((512, 49), "first", (49, 512)),
    ],
)
def test_a_grid_is_read_by_its_width_or_is_a_question(imported, tmp_path, shape, axis, expected):
    (folder := tmp_path / "grids").mkdir()
    np.save(folder / "1.npy", grid := np.random.default_rng(0).integers(99, size=shape))
    found = imported(folder, *(["--width-axis", axis] if axis else []))
    if isinstance(expected, str):
        assert expected in found
    else:
        first_cell = grid.squeeze()[
            tuple(slice(None) if n == expected[1] else 0 for n in grid.squeeze().shape)
        ]
        assert found["1"].features.shape == expected
        assert np.array_equal(found["1"].features[0], first_cell)


def test_an_npzs_other_arrays_are_not_taken_for_its_features_or_boxes(imported, tmp_path):
    (folder := tmp_path / "features").mkdir()
    np.savez(
        folder / "11.npz", x=np.ones(5), feat=STACK[0], boxes=np.ones((5, 5)), bbox={"a": 1}, image_w="?"
    )
    assert np.array_equal(imported(folder)["11"].features, STACK[0])


def test_an_npz_may_hold_its_boxes_and_size(imported, tmp_path):
    (folder := tmp_path / "features").mkdir()
    np.savez(folder / "11.npz", x=STACK[0], bbox=BOXES[0] * 100, image_w=100, image_h=200, info={"a": 1})
    assert imported(folder)["11"].boxes[0].tolist() == [0, 0, 0.5, 0.5]


@pytest.mark.parametrize("regions", [8, 2])
def test_a_wrong_num_boxes_that_divides_oscars_data_is_refused(imported, tmp_path, regions):
    features = np.ones((4, 2054), np.float32)
    features[:, -6:] = [0.1, 0.2, 0.5, 0.9, 0.4, 0.7]
    row = {"num_boxes": regions, "features": base64.b64encode(features.tobytes()).decode()}
    (tmp_path / "feature.tsv").write_text(f"1\t{json.dumps(row)}\n")
    assert "has 4 of width 2054" in imported(tmp_path / "feature.tsv")
