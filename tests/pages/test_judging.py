import json
from collections import Counter

import pytest
from playwright.sync_api import expect

from captionplan.experiments.evaluate import evaluate
from captionplan.inference.subjects import Stored
from captionplan.pages.judging import ANSWERS, CRITERIA, fleiss_kappa, judge, sign_test


@pytest.fixture(scope="module")
def judging(finished_run, compcap_run, scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("judging")
    judge((finished_run, compcap_run), Stored.of(scenes, split="train"), out, 10, 0, False)
    return out


@pytest.fixture
def key(judging):
    return json.loads((judging / "key.json").read_text())


def answers(key, name, outcomes):
    """`outcomes` has a letter a pair, for the first run: w, l, t, or - for no answer."""
    sides = [{"w": p["first_is"], "l": "ab"[p["first_is"] == "a"], "t": "tie"} for p in key["pairs"]]
    choices = [{"fluency": side[o]} if o != "-" else {} for side, o in zip(sides, outcomes, strict=True)]
    return ANSWERS.stamp() | {"comparison": key["comparison"], "judge": name, "choices": choices}


def test_the_page_is_blind_shuffled_and_balanced(judging, key, finished_run, compcap_run, scenes):
    page = (judging / "judge.html").read_text()
    assert not any(secret in page for secret in (str(finished_run), str(compcap_run), "first_is", "scene0"))
    assert Counter(pair["first_is"] for pair in key["pairs"]) == {"a": 5, "b": 5}
    assert (ids := [pair["image"] for pair in key["pairs"]]) != sorted(ids)
    first = {
        entry["image_id"]: entry["caption"] for entry in evaluate([finished_run], scenes, "train").captions
    }
    assert all(
        pair["captions"]["ab".index(pair["first_is"])] == first[pair["image"]] for pair in key["pairs"]
    )


def test_from_clicks_to_the_tally(judging, key, visit, cli, tmp_path):
    page = visit(judging / "judge.html")
    assert page.locator(".caption span").all_text_contents() == [
        c for p in key["pairs"] for c in p["captions"]
    ]
    for i, pair in enumerate(key["pairs"][:4]):
        page.check(f"[name=fluency-{i}][value={pair['first_is']}]")
        page.check(f"[name=coherence-{i}][value=tie]")
    page.fill("[name=judge]", "<b>one</b>")
    page.reload()
    assert page.locator("output").text_content() == f"8 of {10 * len(CRITERIA)} answered"
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "answers.json")
    found = json.loads(cli("tally", judging, tmp_path, "--json").out)
    assert found["judges"] == ["<b>one</b>"]
    assert found["criteria"] == {
        "fluency": {"answers": 4, "win": 1, "lose": 0, "tie": 0, "kappa": None, "p": 0.125},
        "coherence": {"answers": 4, "win": 0, "lose": 0, "tie": 1, "kappa": None, "p": 1},
    }


def answered(page):
    return int(page.locator("output").text_content().split()[0])


def test_two_tabs_add_up_and_a_second_judge_starts_clean(judging, visit):
    page = visit(judging / "judge.html")
    other = page.context.new_page()
    other.goto(page.url)
    page.fill("[name=judge]", "One")
    for i in range(3):
        page.check(f"[name=fluency-{i}][value=a]")
    expect(other.locator("output")).to_contain_text("3 of")
    other.check("[name=coherence-9][value=b]")
    expect(page.locator("output")).to_contain_text("4 of")
    page.reload()
    for name, count in (("One", 4), ("Two", 0), ("one", 4)):
        page.fill("[name=judge]", name)
        page.keyboard.press("Tab")
        if name == "Two":
            page.click("#another")
        assert answered(page) == count
    page.on("dialog", lambda dialog: dialog.accept())
    page.click("#clear")
    page.fill("[name=judge]", "One")
    page.reload()
    assert answered(page) == 0


def test_a_phone_and_a_keyboard_reach_every_open_question(judging, visit):
    page, downloads = visit(judging / "judge.html"), []
    page.set_viewport_size({"width": 375, "height": 600})
    page.on("download", lambda download: downloads.append(download))
    page.fill("[name=judge]", "One")
    page.click("#open")
    for _ in range(8):
        page.keyboard.press("Enter")
        page.keyboard.press("Tab")
        focused = page.locator(":focus").bounding_box()
        assert 0 < focused["y"] < page.locator("footer").bounding_box()["y"] - focused["height"]
    assert (answered(page), downloads) == (8, [])
    assert (
        len({label.bounding_box()["y"] for label in page.locator("fieldset").first.locator("label").all()})
        == 1
    )
    page.click("#save")
    assert "22 of the 30 questions are still open" in page.locator("#notice").text_content()
    page.click("#open")
    assert page.locator(":focus").get_attribute("name") == "coherence-2"


def test_tally_names_the_later_file_a_copy_and_a_page(judging, key, cli, tmp_path):
    for name, saved in (("a", "2026-02-01T10:00:00Z"), ("b", "2026-01-01T10:00:00Z")):
        (tmp_path / f"{name}.json").write_text(json.dumps(answers(key, "one", "w" * 10) | {"saved": saved}))
    assert f"Keep {tmp_path / 'a.json'}," in cli("tally", judging, tmp_path).err
    (tmp_path / "b.json").write_text(json.dumps(answers(key, "two", "w" * 10)))
    assert "Is one a copy?" in cli("tally", judging, tmp_path).err
    assert "Give a file that a judge saved" in cli("tally", judging, judging / "judge.html").err


def test_an_image_counts_once_however_many_judge_it(judging, key, cli, tmp_path):
    for name, outcomes in {"one": "wwwwwwwlt-", "two": "wwwwwwllt-", "three": "wwwwwwtlt-"}.items():
        text = json.dumps(answers(key, name, outcomes), indent=1).replace("\n", "\r\n")
        (tmp_path / f"{name}.json").write_bytes(text.encode("utf-8-sig"))
    found = json.loads(cli("tally", judging / "key.json", *tmp_path.iterdir(), "--json").out)["criteria"][
        "fluency"
    ]
    by_chance = (19**2 + 4**2 + 4**2) / 27**2
    expected = {"answers": 27, "win": 19 / 27, "lose": 4 / 27, "tie": 4 / 27, "p": 2 * 8 / 2**7}
    assert found == pytest.approx(expected | {"kappa": (8 / 9 - by_chance) / (1 - by_chance)})
    assert "70.4%   14.8%   14.8%" in cli("tally", judging, tmp_path).out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"comparison": "0"}, "another page"),
        ({"choices": []}, "another page"),
        ({"judge": " ONE"}, "both by"),
        ({"choices": [{"fluency": "c"}] * 10}, "choices.0.fluency"),
        ({"choices": [{"wit": "a"}] * 10}, "'wit'"),
        ({"format": "other"}, "not a captionplan answers"),
    ],
)
def test_answers_that_do_not_belong_are_refused(judging, key, cli, tmp_path, change, message):
    (tmp_path / "a.json").write_text(json.dumps(answers(key, "one", "w" * 10)))
    (tmp_path / "b.json").write_text(json.dumps(answers(key, "two", "w" * 10) | change))
    result = cli("tally", judging, tmp_path)
    assert (result.status, message in result.err, "b.json" in result.err) == (2, True, True)


def test_kappa_and_the_sign_test_at_their_ends():
    assert fleiss_kappa([Counter(win=3), Counter(lose=3)]) == 1
    assert fleiss_kappa([Counter(win=1, lose=1)] * 5) == -1
    assert fleiss_kappa([Counter(win=3)] * 2) is None
    assert (sign_test(0, 0), sign_test(5, 5), sign_test(0, 10)) == (1, 1, 2 / 1024)


def chosen(page):
    return page.locator(":checked").evaluate_all("all => all.map(own => `${own.name} ${own.value}`)")


def rename(page, name):
    page.fill("[name=judge]", name)
    page.keyboard.press("Tab")


@pytest.fixture
def judged(judging, visit):
    page = visit(judging / "judge.html")
    rename(page, "One")
    page.check("[name=fluency-0][value=a]")
    return page


@pytest.mark.parametrize("between", [lambda page: page.reload(), lambda page: page.click("#save")])
def test_a_second_judge_who_just_starts_clicking_changes_nothing_of_the_first(judged, between):
    between(judged)
    judged.check("[name=fluency-0][value=b]")
    judged.keyboard.press("Escape")
    expect(judged.locator("[name=fluency-0][value=a]")).to_be_checked()
    judged.check("[name=fluency-0][value=b]")
    judged.click("#another")
    rename(judged, "Two")
    assert chosen(judged) == ["fluency-0 b"]
    rename(judged, "One")
    assert chosen(judged) == ["fluency-0 a"]


def test_a_corrected_name_keeps_its_answers(judged):
    rename(judged, "")
    rename(judged, "One More")
    judged.click("#same")
    judged.reload()
    assert (judged.input_value("[name=judge]"), chosen(judged)) == ("One More", ["fluency-0 a"])


def test_saved_is_said_only_while_it_is_true(judged):
    judged.locator("[value=tie]").evaluate_all("all => all.forEach(own => own.click())")
    judged.click("#save")
    expect(judged.locator("#notice")).to_have_text("Saved. Thank you.")
    judged.check("[name=fluency-0][value=b]")
    judged.click("#same")
    expect(judged.locator("#notice")).to_have_text("Your file lacks the latest changes. Save again.")


def test_the_order_of_sides_is_not_the_same_on_every_page(key, finished_run, compcap_run, scenes, tmp_path):
    judge((compcap_run, finished_run), Stored.of(scenes, split="train"), tmp_path, 10, 0, False)
    other = json.loads((tmp_path / "key.json").read_text())
    assert [pair["first_is"] for pair in other["pairs"]] != [pair["first_is"] for pair in key["pairs"]]
