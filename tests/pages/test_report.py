from pathlib import Path

from captionplan.experiments.record import gather
from captionplan.experiments.tables import tables_of
from captionplan.pages.report import report

RESULTS = Path(__file__).parents[2] / "experiments" / "results" / "coco-small" / "wordplan"


def test_a_study_is_one_table_with_a_note_where_its_rows_features_differ():
    records = [own for own in gather([RESULTS]) if not own.placing.table]
    assert len({own.dataset["fingerprint"] for own in records}) == 2
    (table,) = tables_of(records)
    assert "another making of the dataset" in " ".join(table.notes)


def test_each_study_leads_with_its_answer_and_nothing_is_wider_than_the_window(visit, tmp_path):
    page = visit(report([RESULTS], tmp_path))
    assert "95% interval" in page.locator(".answer").first.text_content()
    for width in (375, 1024):
        page.set_viewport_size({"width": width, "height": 700})
        edges = page.eval_on_selector_all(
            "table, td, img", "all => all.map(own => own.getBoundingClientRect().right)"
        )
        assert 0 < max(edges) <= width


def test_a_gallery_names_an_unreadable_photo_and_shows_the_rest(cli, visit, painter, tmp_path):
    (bad := tmp_path / "cut.png").write_bytes((painter / "photos" / "red0.png").read_bytes()[:60])
    photos = [bad, painter / "photos" / "red0.png"]
    assert cli("gallery", *photos, "--run", painter / "run", "--out", tmp_path / "page.html").status == 0
    page = visit(tmp_path / "page.html")
    assert (page.locator("article").count(), "cannot be read: cut.png" in page.text_content("body")) == (
        1,
        True,
    )
