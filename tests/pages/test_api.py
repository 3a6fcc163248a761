import io
import json
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import pytest
from PIL import Image

from captionplan.data.dataset import Dataset
from captionplan.pages.live import album, guard
from captionplan.pages.live.server import listen
from tests.samples import picture
from tests.test_manual import read


@pytest.fixture
def client(start):
    with httpx.Client(base_url=start(), trust_env=False, timeout=60) as own:
        yield own


def png(photo):
    photo.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def photo_ids(client):
    return [photo["id"] for photo in client.get("/api/photos").json()]


def test_clients_at_once_get_the_answers_that_they_would_alone(client):
    plans = [[], ["grass", "dog"], ["boat"], ["cat", "beach"]]
    asked = [{"photo": photo, "plan": plan} for photo in photo_ids(client)[6:9] for plan in plans]
    with ThreadPoolExecutor(len(asked)) as pool:
        together = list(pool.map(lambda body: client.post("/api/captions", json=body).json(), asked))
    assert together == [client.post("/api/captions", json=body).json() for body in asked]
    for body, answer in zip(asked, together, strict=True):
        assert [word for word in answer["captions"][0]["caption"].split() if word in body["plan"]] == body[
            "plan"
        ]
    assert "does not seem to show 'boat'" in together[-2]["notices"][0]


def test_a_place_gives_steps_whose_box_holds_it(client):
    steps = client.post("/api/things", json={"photo": photo_ids(client)[0], "x": 0.9, "y": 0.1}).json()
    boxes = [step["box"] for step in steps]
    assert boxes[0][0] > 0.5 > boxes[0][3]
    assert all(x1 <= 0.9 <= x2 and y1 <= 0.1 <= y2 for x1, y1, x2, y2 in boxes)


def test_other_sites_and_other_files_are_out_of_reach(client, tmp_path):
    photo = photo_ids(client)[0]
    assert client.get("/api/photos", headers={"Host": "attacker.example"}).status_code == 403
    for origin, status in (("http://attacker.example", 403), ("null", 403), (str(client.base_url), 200)):
        sent = client.put(
            f"/api/photos/{photo}/correction", json={"caption": "x"}, headers={"Origin": origin}
        )
        assert sent.status_code == status
    picture().save(tmp_path / "private.png")
    assert (
        client.post("/api/captions", json={"photo": str(tmp_path / "private.png")[-200:]}).status_code == 404
    )
    assert client.post("/api/captions", json={"photo": photo, "model": str(tmp_path)}).status_code == 400
    assert client.get("/%2e%2e/app.py").status_code == 404
    assert client.post("/api/photos?name=../../up.png", content=png(picture())).json()["name"] == "up.png"
    assert (tmp_path / "kept" / "photos" / "up.png").exists()


def test_a_bad_upload_or_request_is_refused_with_its_cause(client, monkeypatch, tmp_path):
    monkeypatch.setattr(guard, "MOST_BYTES", 2_000_000)
    monkeypatch.setattr(album, "MOST_MEGAPIXELS", 1)
    for name, content, status, cause in [
        ("a.png", bytes(2_000_001), 413, "over 2 MB"),
        ("a.png", iter([bytes(1_500_000)] * 2), 413, "over 2 MB"),
        ("a.png", png(Image.new("1", (1001, 1000))), 413, "over 1 megapixels"),
        ("a.png", png(picture())[:80], 400, "cut short"),
        ("a.png", b"hello", 400, "not a readable photo"),
        ("a.html", png(picture()), 400, "must end in"),
    ]:
        answer = client.post("/api/photos", params={"name": name}, content=content)
        assert (answer.status_code, cause in answer.json()["detail"]) == (status, True)
    assert not (tmp_path / "kept").exists()
    photo = photo_ids(client)[0]
    for change, cause in [({"plan": ["dog"], "ban": ["dogs"]}, "banned"), ({"count": 0}, "body.count")]:
        assert cause in client.post("/api/captions", json={"photo": photo} | change).json()["detail"]


def test_two_photos_of_one_name_are_both_kept_and_a_repeat_once(client):
    added = [client.post("/api/photos?name=a.png", content=png(picture(n))).json()["name"] for n in (0, 1, 0)]
    assert added == ["a.png", "a (2).png", "a.png"]


def test_corrections_outlive_the_server_and_finetune_reads_them(client, start, cli, painter, tmp_path):
    for photo in photo_ids(client)[:7]:
        client.put(f"/api/photos/{photo}/correction", json={"caption": '=Ein "Boot",\n größer'})
    client.put(f"/api/photos/{photo}/correction", json={"caption": " "})
    table = httpx.get(f"{start()}/api/corrections.csv", trust_env=False).content
    assert table.decode("utf-8-sig").count(""","'=Ein ""Boot"", größer"\n""") == 6
    (tmp_path / "c.csv").write_bytes(table)
    options = ["--from", painter / "run", "--json", "planner.epochs=1", "captioner.epochs=1"]
    result = cli(
        "finetune", painter / "photos", "--captions", tmp_path / "c.csv", "--out", tmp_path / "out", *options
    )
    assert json.loads(result.out)["trained_on"] == 6


def test_the_schema_has_every_route_that_the_manual_lists(client):
    paths = client.get("/openapi.json").json()["paths"]
    routes = [f"`{verb.upper()} {path}" for path, verbs in paths.items() for verb in verbs]
    assert len(routes) == 14
    assert [route for route in routes if route not in read("docs/serve.md")] == []


def test_a_port_in_use_and_a_damaged_store_are_named(cli, tmp_path):
    with listen("127.0.0.1", 0) as taken:
        assert (
            "Choose another --port" in cli("serve", "--port", taken.getsockname()[1], "--keep", tmp_path).err
        )
    (tmp_path / "corrections.json").write_text("{")
    assert "corrections.json is damaged" in cli("serve", "--keep", tmp_path).err


def test_a_change_is_refused_if_it_would_replace_a_caption_unseen(client):
    address = f"/api/photos/{photo_ids(client)[0]}/correction"
    assert client.put(address, json={"caption": "a  dog", "replaces": [""]}).json() == {"caption": "a dog"}
    refused = client.put(address, json={"caption": "a cat", "replaces": [""]})
    assert (refused.status_code, refused.json()["stored"]) == (409, "a dog")
    for change in ({"caption": "a cat", "replaces": ["", "a  dog "]}, {"caption": "a cow"}):
        assert client.put(address, json=change).status_code == 200


def test_the_suggested_command_learns_every_corrected_photo(start, cli, painter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path(shutil.copytree(painter / "photos", "-Ann's $(photos)"))
    picture(3).save("loose.png")
    named, other = (
        partial(httpx.Client, base_url=start(photos), trust_env=False)
        for photos in ([folder, Path("loose.png")], [])
    )
    with named() as client, other() as second:
        second.post("/api/photos?name=red0.png", content=png(picture(1)))  # the folder has one of that name
        for number, photo in enumerate(photo_ids(client)[-7:]):
            client.put(f"/api/photos/{photo}/correction", json={"caption": f"a dog number {number}"})
        Path("corrections.csv").write_bytes(client.get("/api/corrections.csv").content)
        program, *arguments = shlex.split(client.get("/api/models").json()["finetune"])
    assert (program, arguments[-2:]) == ("captionplan", ["--from", str(painter / "run")])
    result = cli(*arguments, "planner.epochs=1", "captioner.epochs=1")
    assert result.status == 0, result.err
    learnt = sorted(image.references for image in Dataset.load(Path("runs/mine/data")).images)
    assert learnt == [[f"a dog number {number}"] for number in range(7)]
