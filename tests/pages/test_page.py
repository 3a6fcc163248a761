"""The live page, in Chromium."""

import shutil
from dataclasses import replace

import httpx
from playwright.sync_api import expect

from captionplan.vision import catalogue

MARKUP = "<img src=x onerror=document.title=1>"


def enter(page, form, text):
    page.fill(f"{form} input", text)
    page.keyboard.press("Enter")


def test_every_edit_of_the_plan_reaches_the_caption_and_can_be_undone(browse, start, painter):
    page = browse(start([painter / "photos" / "red0.png"]))
    plan, named = page.locator(".plan span"), page.locator(".caption b")

    def shows(*words):
        expect(plan).to_have_text(list(words))
        expect(named).to_have_text(list(words))

    expect(plan).to_have_count(2)
    if plan.first.text_content() == "grass":  # the model knows both orders
        page.locator(".plan li").first.press("ArrowRight")
    shows("dog", "grass")
    plan.nth(0).drag_to(plan.nth(1))
    shows("grass", "dog")
    page.keyboard.press("ArrowLeft")
    shows("dog", "grass")
    enter(page, ".add-step", "boat")
    shows("dog", "grass", "boat")
    expect(page.locator(".notices")).to_contain_text("does not seem to show 'boat'")
    page.locator(".plan li").nth(1).press("Delete")
    shows("dog", "boat")
    enter(page, ".add-ban", "Dogs")
    shows("boat")
    expect(page.locator(".caption")).not_to_contain_text("dog")
    page.keyboard.press("Control+z")
    shows("dog", "boat")
    page.click(".frame", position={"x": 20, "y": 20})
    expect(plan).to_have_count(3)
    expect(page.locator(".box").last).to_have_text(plan.last.text_content())
    other = page.locator(".others button").first
    outline = other.locator("small").text_content()
    other.click()
    expect(plan).to_have_text(outline.split(" \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "))
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_added_photos_are_corrected_in_turn_and_markup_stays_text(browse, start, painter, tmp_path):
    files = [
        shutil.copy(painter / "photos" / "red0.png", tmp_path / name) for name in (f"{MARKUP}.png", "b.png")
    ]
    (tmp_path / "notes.png").write_text("not a photo")
    page = browse(start([]))
    page.set_input_files("#files", [*files, tmp_path / "notes.png"])
    expect(page.locator("#faults")).to_have_text("notes.png is not a readable photo.")
    page.fill("#correction", MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#photos option:checked")).to_have_text("2 of 2: b.png")
    expect(page.locator(".caption")).to_contain_text("dog")
    kept = page.locator(".caption").text_content().capitalize() + "."
    page.click(".keep")
    expect(page.locator("#saved")).to_have_text("Saved.")
    page.reload()
    expect(page.locator("#correction")).to_have_value(kept)
    with page.expect_download() as download:
        page.click("#download")
    rows = download.value.path().read_text(encoding="utf-8-sig").splitlines()
    added = tmp_path / "kept" / "photos"
    assert rows == ["image,caption", f"{added}/{MARKUP}.png,{MARKUP}", f"{added}/b.png,{kept}"]
    expect(page.locator("#finetune")).to_contain_text(f"finetune {added} --captions corrections.csv")
    assert page.title() == "captionplan"


def test_no_correction_is_lost_to_undo_a_second_tab_or_a_failed_save(browse, start, painter):
    page = browse(address := start([painter / "photos" / name for name in ("red0.png", "red1.png")]))
    stale = page.context.new_page()
    stale.goto(address)
    for tab in (stale, page):
        expect(tab.locator(".caption")).to_contain_text("dog")
    page.click(".keep")
    page.fill("#correction", "mine")
    page.keyboard.press("Enter")
    expect(page.locator("#photos option:checked")).to_contain_text("2 of 2")
    page.click("#undo")
    stale.press("#correction", "Enter")
    expect(stale.locator("#photos option:checked")).to_contain_text("2 of 2")

    page.click("#next")
    page.route("**/correction", lambda route: route.abort())
    page.fill("#correction", "late")
    expect(page.locator("#faults")).to_contain_text("red1.png is not saved")
    page.unroute("**/correction")
    with page.expect_download() as download:
        page.click("#download")
    rows = download.value.path().read_text(encoding="utf-8-sig").splitlines()
    assert [row.rpartition(",")[2] for row in rows] == ["caption", "mine", "late"]


def test_two_models_stand_side_by_side_and_compcap_shows_its_tree(
    browse, start, painter, compcap_run, dataset, monkeypatch
):
    class Scene:
        """Lets a model of the synthetic scenes read photos."""

        def read(self, photos):
            return [replace(dataset.stored(0), id=name) for name in photos]

    real = catalogue.for_kind
    monkeypatch.setattr(catalogue, "for_kind", lambda kind: real(kind) or Scene())
    page = browse(start([painter / "photos" / "red0.png"], [painter / "run", compcap_run]))
    second = page.locator(".panel").nth(1)
    expect(second.locator(".phrases .used").first).to_be_visible()
    second.locator(".add-phrase input").fill("a hat")
    page.keyboard.press("Enter")
    expect(second.locator(".tree")).to_contain_text("a hat")
    expect(second.locator(".phrases small").first).to_have_text("typed")
    expect(page.locator(".caption").first).to_contain_text("dog")


def stored(address):
    return [photo["correction"] for photo in httpx.get(f"{address}/api/photos", trust_env=False).json()]


def write(page, text):
    page.fill("#correction", text)
    expect(page.locator("#saved")).to_have_text("Saved.")


def test_a_caption_from_another_tab_or_server_is_replaced_only_by_choice(page, address, start, painter):
    other = start([painter / "photos" / "red0.png"])
    photo = httpx.get(f"{other}/api/photos", trust_env=False).json()[0]["id"]
    httpx.put(f"{other}/api/photos/{photo}/correction", json={"caption": "theirs"}, trust_env=False)
    page.fill("#correction", "mine")
    expect(page.locator("#faults")).to_contain_text("There it is “theirs”")
    assert (stored(address), page.input_value("#correction")) == (["theirs", ""], "mine")
    page.click("text=Keep mine")
    expect(page.locator("#saved")).to_have_text("Saved.")
    assert stored(address) == ["mine", ""]
    expect(page.locator("#offers")).to_contain_text("theirs")

    httpx.put(f"{other}/api/photos/{photo}/correction", json={"caption": "later"}, trust_env=False)
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator("#correction")).to_have_value("later")


def test_keeping_a_caption_leaves_a_typed_one_and_can_be_taken_back(page, address):
    write(page, "typed")
    page.click(".keep")
    assert (page.input_value("#correction"), stored(address)[0]) == ("typed", "typed")
    page.click("text=Use this instead")
    assert "dog" in page.input_value("#correction")
    write(page, "rewritten")
    page.click("#offers li:has-text('typed') button")
    expect(page.locator("#saved")).to_have_text("Saved.")
    assert stored(address)[0] == "typed"


def test_keys_after_enter_go_to_the_next_photo_however_slow_the_server(page, address):
    held = []
    page.route("**/correction", lambda route: held.append(route), times=1)
    page.focus("#correction")
    with page.expect_request("**/correction"):
        page.keyboard.type("one\n")
    page.keyboard.type("two")
    assert page.input_value("#correction") == "two"
    held[0].continue_()
    expect(page.locator("#saved")).to_have_text("Saved.")
    assert stored(address) == ["one", "two"]


def test_a_failed_save_is_in_sight_on_a_phone_and_outlives_the_tab(page, address):
    page.set_viewport_size({"width": 375, "height": 400})
    page.context.route("**/correction", lambda route: route.abort())
    page.fill("#correction", "not lost")
    page.keyboard.press("Enter")
    page.locator("#download").scroll_into_view_if_needed()
    for part in ("#faults", "#saved"):
        expect(page.locator(part)).to_contain_text("red0.png")
    expect(page.locator("#faults")).to_be_in_viewport(ratio=1)
    page.close()
    page.context.unroute("**/correction")
    again = page.context.new_page()
    again.goto(address)
    expect(again.locator("#saved")).to_have_text("Saved.")
    assert stored(address) == ["not lost", ""]
