import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from captionplan.data.dataset import Dataset
from captionplan.data.prepare import prepare
from captionplan.data.synthetic import OBJECTS, scenes
from captionplan.experiments.evaluate import evaluate
from captionplan.runtime.errors import InputError
from captionplan.training.train import train
from captionplan.vision.features import FeatureFile
from captionplan.vision.import_features import import_features
from tests import feature_files as files
from tests.feature_files import FORMATS, LABELLED, NAMES, bottom_up_row, sample, write_rows
from tests.samples import quick_recipe

SAMPLES = [sample(i, regions=2 + i) for i in range(4)]


def imported(folder, *sources, names=NAMES, **options):
    vocabulary = write_rows(folder / "vocab.txt", names) if names else None
    import_features(sources, folder / "out.h5", vocabulary, vocabulary, overwrite=True, **options)
    return FeatureFile(folder / "out.h5")


def labels(features, row):
    return [features.kind.object_name(label) for label in features[row].object_ids[:, 0]]


def refused(folder, source, message, **options):
    with pytest.raises(InputError, match=message):
        imported(folder, source, **options)
    assert not list(folder.glob("*out.h5*"))


@pytest.mark.parametrize("write", FORMATS)
@pytest.mark.parametrize("whole_folder", [False, True])
def test_every_format_gives_the_regions_that_were_written(tmp_path, write, whole_folder):
    source = write(tmp_path, SAMPLES)
    features = imported(tmp_path, tmp_path if whole_folder else source)
    assert [image_id[-3:] for image_id in features.ids] == [s.id for s in SAMPLES]
    assert features.kind.labelled == (write in LABELLED)
    for row, s in enumerate(SAMPLES):
        image = features[row]
        np.testing.assert_array_equal(image.features[:, :8], s.features.astype(np.float16))
        np.testing.assert_allclose(image.global_feature[:8], s.features.mean(axis=0), rtol=1e-3)
        boxes = s.boxes * (write is not files.npy_without_boxes)
        np.testing.assert_allclose(image.boxes * np.tile(image.size, 2), boxes, atol=1e-3)


@pytest.mark.parametrize("write", [*LABELLED, lambda *given: files.meshed_memory(*given, background=0)])
@pytest.mark.parametrize("first", [[], ["__background__"]])
def test_class_ids_find_their_names_with_and_without_a_background(tmp_path, write, first):
    features = imported(tmp_path, write(tmp_path, SAMPLES), names=first + NAMES)
    assert labels(features, 3) == ["background", "cat", "yolk", "stop sign", "dog"]


@pytest.mark.parametrize("write", [files.lxmert, files.meshed_memory])
def test_class_ids_need_the_right_list(tmp_path, write, capsys):
    source = write(tmp_path, SAMPLES)
    refused(tmp_path, source, "Give the list that these features were made with", names=NAMES[:3])
    for count, message in (
        (1601, "shift every label"),
        (1599, "shift every label"),
        (400, "as --attributes"),
    ):
        refused(tmp_path, source, message, names=[f"c{i}" for i in range(count)])
    assert not imported(tmp_path, source, names=None).kind.labelled
    assert "give --objects" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ([1, 0], ["dog", "background", "?", "?"]),
        ([3, 0], ["dog", "?", "?", "yolk"]),
        ([3, 2, 1, 0], ["dog", "background", "cat", "yolk"]),
        ([], ["?"] * 4),
    ],
)
def test_oscars_labels_go_by_their_boxes_and_never_by_position(tmp_path, order, expected):
    s = SAMPLES[2]
    write_rows(tmp_path / "val.label.tsv", [f"{s.id}\t{json.dumps(files.oscar_labels(s, order=order))}"])
    source = write_rows(tmp_path / "val.feature.tsv", [files.oscar_row(s)])
    assert labels(imported(tmp_path, source, names=None), 0) == expected


def test_fewer_labels_than_regions_with_no_boxes_to_go_by_label_nothing(tmp_path):
    s = SAMPLES[2]
    write_rows(tmp_path / "label.tsv", [f"{s.id}\t{json.dumps(files.oscar_labels(s, order=[0, 1]))}"])
    source = write_rows(tmp_path / "feature.tsv", [f"{s.id}\t4\t{files.b64(s.features)}"])
    assert labels(imported(tmp_path, source, names=None), 0) == ["?"] * 4


@pytest.mark.parametrize("write", [files.lxmert, files.meshed_memory])
def test_more_class_ids_than_regions_are_refused(tmp_path, write):
    refused(
        tmp_path,
        write(tmp_path, [replace(SAMPLES[0], classes=np.arange(3))]),
        r"100: .*\b3 .*|100: .*2 .* 3 ",
    )


@given(
    row=st.sampled_from([bottom_up_row, files.lxmert_row, files.oscar_row]),
    cut=st.floats(0, 1, exclude_max=True),
    place=st.integers(0, 3),
)
@settings(max_examples=100)
def test_a_row_cut_anywhere_is_refused_or_skipped_and_its_intact_twin_is_kept(row, cut, place):
    rows = [row(s) for s in SAMPLES]
    start = rows[3].index("\t")
    rows.insert(place, rows[3][: start + int(cut * (len(rows[3].rstrip("=")) - start))])
    with tempfile.TemporaryDirectory() as name:
        source = write_rows(Path(name) / "val.tsv", rows)
        refused(Path(name), source, rf"val\.tsv, line {place + 1}, image \w*103")
        features = imported(Path(name), source, skip_bad=True)
        assert len(features) == 4
        np.testing.assert_array_equal(features[3].features[:, :8], SAMPLES[3].features.astype(np.float16))


def test_skipped_and_repeated_rows_are_counted(tmp_path, cli):
    rows = [bottom_up_row(s) for s in SAMPLES]
    source = write_rows(
        tmp_path / "a.tsv", [rows[0][:-9], rows[0], rows[0], rows[1][:-9] + "\0" * 9, rows[2]]
    )
    done = cli("import", source, "--out", tmp_path / "out.h5", "--skip-bad")
    assert "Bad rows skipped: 2. Images left with no intact row: 1." in done.err
    assert "count once: 1" in done.err
    assert (done.status, FeatureFile(tmp_path / "out.h5").ids) == (0, ["100", "102"])


@pytest.mark.parametrize("skip_bad", [False, True])
@pytest.mark.parametrize("widths", [(2048, 2054, 2048), (2054, 2054, 2048), (2048, 2054, 2054)])
def test_two_widths_are_refused_with_both_numbers(tmp_path, widths, skip_bad):
    source = files.bottom_up(tmp_path, [sample(i, width=width) for i, width in enumerate(widths)])
    refused(tmp_path, source, "2054.*2048|2048.*2054", skip_bad=skip_bad)


@pytest.mark.parametrize("write", FORMATS)
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-7e4, "float16")])
def test_values_that_float16_cannot_hold_are_refused_with_the_id(tmp_path, write, value, message):
    spoiled = sample(1)
    spoiled.features[1, 2] = value
    refused(tmp_path, write(tmp_path, [sample(0), spoiled]), rf"image \w*101: .*{message}")


@pytest.mark.parametrize("name", ["coco.hdf5", "val.tsv", "att/1.npz"])
@pytest.mark.parametrize("content", [b"\n<!DOCTYPE html><html>Quota exceeded</html>", b""])
def test_a_failed_download_is_named(tmp_path, name, content):
    (tmp_path / "att").mkdir()
    (tmp_path / name).write_bytes(content)
    refused(tmp_path, tmp_path / name.split("/")[0], rf"{Path(name).name} is .*download looks to have failed")


def test_half_an_hdf5_is_a_failed_download(tmp_path):
    source = files.meshed_memory(tmp_path, SAMPLES)
    source.write_bytes(source.read_bytes()[:3000])
    refused(tmp_path, source, "download looks to have failed")


@pytest.mark.parametrize("row", [bottom_up_row, files.lxmert_row, files.oscar_row])
@pytest.mark.parametrize(
    ("top", "between", "end"),
    [("", "\r\n", "\r\n"), ("", "\n", ""), ("\ufeffimage_id\tw\n\n", "\n\t\n", "\n\n")],
)
def test_line_endings_a_header_and_empty_rows_change_nothing(tmp_path, row, top, between, end):
    clean = imported(tmp_path, write_rows(tmp_path / "a.tsv", map(row, SAMPLES))).fingerprint
    source = write_rows(tmp_path / "b.tsv", [top + between.join(map(row, SAMPLES))], end)
    assert imported(tmp_path, source).fingerprint == clean


def test_input_past_the_limits_is_refused(tmp_path):
    refused(tmp_path, files.bottom_up(tmp_path, [sample(0), sample(1, regions=1025)]), "limit is 1,024")
    refused(
        tmp_path, write_rows(tmp_path / "a.tsv", ["1\t" + "A" * 50_000_000]), "over 50,000,000 characters"
    )
    deep = '1\t{"num_boxes": ' + "[" * 2000 + "]" * 2000 + "}"
    refused(tmp_path, write_rows(tmp_path / "a.tsv", [deep]), "line 1, image 1: .*depth")


def test_a_failed_import_leaves_the_earlier_file(tmp_path):
    before = imported(tmp_path, files.bottom_up(tmp_path, SAMPLES)).fingerprint
    with pytest.raises(InputError):
        imported(tmp_path, write_rows(tmp_path / "a.tsv", [bottom_up_row(sample(0)), "5\t640"]))
    assert FeatureFile(tmp_path / "out.h5").fingerprint == before


@pytest.mark.real_data
def test_real_bottom_up_features_join_karpathys_captions(real_data, tmp_path, cli):
    folder = real_data / "bottomup"
    features = imported(tmp_path, folder / "cocobu_att", names=None)
    assert (len(features), features.offsets[-1], features.kind.width) == (5, 154, 2048)
    np.testing.assert_allclose(
        features[4].boxes, np.load(folder / "cocobu_box_relative/57870.npy"), atol=1e-6
    )
    prepare([folder / "dataset_coco.json"], features.path, {}, tmp_path / "data", min_count=1)
    train(quick_recipe(), tmp_path / "data", tmp_path / "run", through="captioner")
    assert [entry["image_id"] for entry in evaluate([tmp_path / "run"], tmp_path / "data").captions] == [
        391895
    ]


@pytest.mark.parametrize("write", FORMATS)
def test_every_format_trains_hsplan_through_all_four_stages(tmp_path, write, capsys):
    drawn = {str(i): scene for i, scene in enumerate(scenes(24, seed=0))}
    samples = [
        files.Sample(i, s.image.features, s.image.boxes * [640, 480, 640, 480], s.image.object_ids[:, 0])
        for i, s in drawn.items()
    ]
    features = imported(tmp_path, write(tmp_path, samples, OBJECTS), names=OBJECTS)
    (tmp_path / "captions.json").write_text(json.dumps({i: scene.captions for i, scene in drawn.items()}))
    prepare([tmp_path / "captions.json"], features.path, {}, tmp_path / "data")
    train(quick_recipe(), tmp_path / "data", tmp_path / "run")
    record = evaluate([tmp_path / "run"], tmp_path / "data")
    assert (record.models[0]["stage"], record.images, record.made_up_split) == ("scst", 2, True)
    assert capsys.readouterr().err.count("on a made-up split") == 4
    assert Dataset.load(tmp_path / "data").coverage.two_mentions > 0.5
