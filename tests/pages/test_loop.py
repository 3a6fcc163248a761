"""The live page's harder moments, and going from unsure captions to a taught model, in Chromium."""

import shutil
from dataclasses import replace
from unittest.mock import Mock

import httpx
import pytest
from playwright.sync_api import expect

from captionplan.inference import xmp
from captionplan.pages.live.studio import Studio
from tests.pages.test_page import enter


def test_undo_brings_back_the_warning(page):
    enter(page, ".add-step", "boat")
    expect(page.locator(".notices")).to_contain_text("does not seem to show 'boat'")
    page.locator(".plan li").last.press("Delete")
    expect(page.locator(".notices")).not_to_contain_text("boat")
    page.click("#undo")
    expect(page.locator(".notices")).to_contain_text("does not seem to show 'boat'")


@pytest.mark.parametrize(
    "remedy", [lambda page: page.click(".retry"), lambda page: enter(page, ".add-ban", "cat")]
)
def test_the_panel_outlives_a_failed_request(page, remedy):
    page.route("**/api/captions", lambda route: route.abort())
    page.click("#next")
    expect(page.locator(".notices")).to_contain_text("does not answer")
    page.unroute("**/api/captions")
    remedy(page)
    expect(page.locator(".caption")).to_contain_text("dog")


def test_another_plan_gives_the_caption_beside_it_even_after_leaving(page):
    other = page.locator(".others button").last
    shown = other.evaluate("button => button.firstChild.textContent")
    page.route("**/api/captions", lambda route: route.abort())
    other.click()
    expect(page.locator(".caption")).to_have_text(shown)
    page.click("#next")
    page.click("#previous")
    expect(page.locator(".caption")).to_have_text(shown)


def test_a_removed_step_that_is_still_said_offers_its_ban(page):
    page.click("[aria-label='Remove dog']")
    page.click("text=Ban “dog”")
    expect(page.locator(".bans")).to_contain_text("dog")
    expect(page.locator(".caption")).not_to_contain_text("dog")


def test_the_correction_is_a_few_tabs_away_and_messages_name_no_flag(page):
    for _ in range(5):
        page.keyboard.press("Tab")
    expect(page.locator("#correction")).to_be_focused()
    enter(page, ".add-ban", "?")
    expect(page.locator(".notices")).to_contain_text("A ban needs")


def test_a_box_is_drawn_by_mouse_or_keyboard(page):
    page.locator(".frame").scroll_into_view_if_needed()
    frame = page.locator(".frame").bounding_box()
    with page.expect_request("**/things") as dragged:
        page.mouse.move(frame["x"] + 0.1 * frame["width"], frame["y"] + 0.2 * frame["height"])
        page.mouse.down()
        page.mouse.move(frame["x"] + 0.6 * frame["width"], frame["y"] + 0.7 * frame["height"], steps=3)
        page.mouse.up()
    asked = dragged.value.post_data_json
    assert [*asked["to"], asked["x"], asked["y"]] == pytest.approx([0.1, 0.2, 0.6, 0.7], abs=0.01)
    with page.expect_request("**/things") as keyed:
        for key in (" ", "ArrowLeft", "ArrowUp", "Enter"):
            page.press(".frame", key)
    asked = keyed.value.post_data_json
    assert [*asked["to"], asked["x"], asked["y"]] == pytest.approx([0.6, 0.7, 0.5, 0.6], abs=0.01)


def test_compcap_keeps_its_bans_and_phrases(browse, start, painter, compcap_run, dataset, monkeypatch):
    class Scene:
        def read(self, photos):
            return [replace(dataset.stored(0), id=name) for name in photos]

    monkeypatch.setattr("captionplan.vision.catalogue.for_kind", lambda kind: Scene())
    page = browse(start([painter / "photos" / "red0.png"], [compcap_run]))
    for form, text in ((".add-ban", "zebra"), (".add-phrase", "a hat"), (".add-ban", "piano")):
        expect(page.locator(".panel")).to_have_attribute("aria-busy", "false")
        enter(page, form, text)
    expect(page.locator(".bans li")).to_have_count(2)
    expect(page.locator(".tree")).to_contain_text("a hat")


@pytest.fixture
def album(browse, start, painter, tmp_path, monkeypatch):
    """Seven photos, of which the last gets an unsure caption."""
    (folder := tmp_path / "album").mkdir()
    for n in range(7):
        shutil.copy(painter / "photos" / f"red{n}.png", folder)
    captions = Studio.captions

    def doubting(self, entry, asked):
        written = captions(self, entry, asked)
        written.captions[0].unsure = entry.name.endswith("red6.png")
        return written

    monkeypatch.setattr(Studio, "captions", doubting)
    monkeypatch.setattr("captionplan.pages.live.review.QUIET_SECONDS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    page = browse(start([folder]))
    expect(page.locator(".caption")).to_contain_text("dog")
    return page, folder


def test_the_unsure_come_next_and_every_caption_is_saved_without_loss(album):
    page, folder = album
    (folder / "red3.txt").write_text("someone's")
    page.check("#unsure-first")
    expect(page.locator("#photos option").nth(1)).to_contain_text("red6.png (unsure)")
    page.click("#next")
    for text in ("first try", "a puppy"):
        page.fill("#correction", text)
        page.click("[data-form=txt]")
        expect(page.locator("#exported")).to_have_text("Saved 6. 1 had a caption already, and keep it.")
    assert [(folder / f"red{n}.txt").read_text() for n in (3, 6)] == ["someone's", "a puppy\n"]
    page.click("[data-form=xmp]")
    expect(page.locator("#exported")).to_have_text("Saved 7.")
    assert xmp.description(folder, (folder / "red6.png.xmp").read_bytes()) == "a puppy"
    rated, damaged = folder / "red6.png.xmp", folder / "red0.png.xmp"
    rated.write_text(rated.read_text().replace('about=""', 'about="" rating="5"'))
    damaged.write_text("<x")
    page.fill("#correction", "a pup")
    page.click("[data-form=xmp]")
    expect(page.locator("#exported")).to_contain_text(f"Saved 6. {damaged} is not whole XML")
    assert (xmp.description(folder, rated.read_bytes()), 'rating="5"' in rated.read_text()) == ("a pup", True)
    with page.expect_download() as download:
        page.click("[data-form=csv]")
    rows = download.value.path().read_text(encoding="utf-8-sig").splitlines()
    assert [row.rpartition(",")[2] for row in rows] == ["source", *["model"] * 6, "corrected"]
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_sidecar_that_could_not_be_written_is_still_ours_at_the_next_save(album, monkeypatch):
    page, folder = album

    def save(text, told):
        page.fill("#correction", text)
        page.click("[data-form=txt]")
        expect(page.locator("#exported")).to_contain_text(told)

    save("a puppy", "Saved 7.")
    with monkeypatch.context() as patch:
        patch.setattr(
            "captionplan.inference.caption_files.written_whole", Mock(side_effect=OSError("No room"))
        )
        save("a pup", "No room")
    save("a pup", "Saved 7.")
    assert (folder / "red0.txt").read_text() == "a pup\n"


def test_teaching_can_be_cancelled_and_then_gives_a_model_that_has_learnt(album, tmp_path):
    page, _ = album
    page.click("#teach")
    expect(page.locator("#lesson")).to_contain_text("6 photos or more")
    for _ in range(7):
        page.fill("#correction", "a wombat on the grass")
        page.keyboard.press("Enter")
    page.click("#teach")
    page.click("#cancel")
    expect(page.locator("#lesson")).to_contain_text("Cancelled")
    expect(page.locator(".model option")).to_have_count(4)
    page.click("#teach")
    enter(page, ".add-step", "boat")
    expect(page.locator(".caption")).to_contain_text("boat")
    expect(page.locator("#lesson")).to_contain_text("Taught.", timeout=150_000)
    expect(page.locator(".caption")).to_contain_text("wombat")
    assert [path.name for path in tmp_path.glob("kept/taught-*/*")] == ["model.ckpt"]


def test_failed_teaching_leaves_the_model_in_place(album, monkeypatch):
    page, folder = album
    photos = httpx.get(f"{page.url.partition('#')[0]}api/photos", trust_env=False).json()
    for own in photos:
        page.request.put(
            f"{page.url.partition('#')[0]}api/photos/{own['id']}/correction", data={"caption": "a cat"}
        )
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    page.click("#teach")
    expect(page.locator("#lesson")).to_contain_text("Teaching failed, and the model is as it was")
    assert not list(folder.parent.glob("kept/taught-*"))
    page.click("#next")
    expect(page.locator(".caption")).to_contain_text("dog")
