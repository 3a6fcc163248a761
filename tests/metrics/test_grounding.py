import json

import pytest

BOXES = """image,class,x1,y1,x2,y2
1.jpg,person,0,0,0.2,0.5
1.jpg,person,0.3,0,0.5,0.5
1.jpg,hot dog,0.6,0.6,1,1
1.jpg,dog,0,0.8,0.1,0.9
2.jpg,lighthouse,0,0,0.5,1
"""
PLANS = {
    "1.jpg": (
        "men eat a hot dog by a cat",
        {"men": [0, 0, 100, 50], "eat": None, "dog": [150, 70, 170, 90], "cat": [0, 0, 9, 9]},
    ),
    "2.jpg": ("two lighthouses", {"lighthouses": None}),
}


@pytest.fixture
def files(tmp_path):
    results = [
        {
            "image_id": image,
            "caption": caption,
            "plan": [{"label": word, "box": box} for word, box in plan.items()],
        }
        for image, (caption, plan) in PLANS.items()
    ]
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 200, "height": 100} for n in (1, 2)]
    references = {"images": images, "annotations": [{"image_id": n, "caption": "a photo"} for n in (1, 2)]}
    for name, content in (("results.json", results), ("references.json", references)):
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "boxes.csv").write_text(BOXES)
    return [
        "--results",
        tmp_path / "results.json",
        "--metrics",
        "grounding",
        "--boxes",
        tmp_path / "boxes.csv",
    ]


def test_the_box_around_all_counts_no_box_misses_and_an_absent_thing_is_left_to_chair(cli, files, tmp_path):
    scored = cli("score", *files, "--references", tmp_path / "references.json", "--json")
    assert json.loads(scored.out)["scores"] == pytest.approx({"Pointing": 200 / 3, "IoU-50": 100 / 3})


def test_pixels_with_no_known_size_are_refused(cli, files):
    refusal = cli("score", *files)
    assert (refusal.status, "Give --photos" in refusal.err) == (2, True)
