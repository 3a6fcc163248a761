"""Disks that are full, cannot be written, or have no locks."""

import errno
import fcntl
import subprocess
import sys
import tempfile

import h5py
import pytest

from captionplan.runtime.storage import turn
from captionplan.vision.features import FeatureFile
from tests.samples import QUICK, picture

LIMITED = """
import resource, sys
from captionplan.cli.app import main
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop()),) * 2)
main()
"""


@pytest.mark.parametrize("room", [1000, 200_000])
def test_a_full_disk_under_features_ends_in_a_message(tmp_path, room):
    command = [sys.executable, "-c", LIMITED, "synth", "--out", tmp_path, "--images", "600", str(room)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "Make room" in done.stderr) == (1, 1, True), done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number", [errno.ENOLCK, 524])
def test_without_locks_features_open_and_rows_take_no_turns(dataset, tmp_path, monkeypatch, number):
    def opened(path, *arguments, locking=None, _real=h5py.File, **options):
        if locking is not False:
            raise OSError(number, "Unable to synchronously open file (unable to lock file)")
        return _real(path, *arguments, locking=False, **options)

    def refuse(*_):
        raise OSError(number, "No locks available")

    (copy := tmp_path / "features.h5").write_bytes(dataset.features.path.read_bytes())
    wanted = dataset.features[3].features
    monkeypatch.setattr(h5py, "File", opened)
    monkeypatch.setattr(fcntl, "flock", refuse)
    with turn(tmp_path / ".turn"):
        assert (FeatureFile(copy)[3].features == wanted).all()


@pytest.mark.parametrize(
    "command",
    [
        "extract photos --out shut/new/f.h5",
        "synth --out shut/data",
        "train hsplan-tiny --data SCENES --run shut/run",
        "study ablation --data SCENES --run shut",
        "evaluate RUN --data SCENES --out shut/r.json",
        "caption --run RUN --data SCENES --image 0 --out shut/c.csv",
        "gallery --run RUN --data SCENES --out shut/g.html",
        "export RUN --out shut/model",
    ],
)
def test_a_read_only_folder_is_found_before_the_work(
    cli, scenes, dataset, finished_run, tmp_path, monkeypatch, command
):
    def guarded(*arguments, dir=None, _real=tempfile.TemporaryFile, **options):
        if dir == tmp_path / "shut":
            raise OSError(errno.EROFS, "Read-only file system")
        return _real(*arguments, dir=dir, **options)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "TemporaryFile", guarded)  # since root may write anywhere
    for folder in ("shut", "photos"):
        (tmp_path / folder).mkdir()
    picture().save("photos/a.png")
    places = {"SCENES": scenes, "RUN": finished_run, "0": dataset.images[0].id}
    refusal = cli(*(places.get(word, word) for word in command.split()), *QUICK * command.startswith("train"))
    assert (refusal.status, "shut: Read-only file system" in refusal.err) == (2, True), refusal.err
    assert list((tmp_path / "shut").iterdir()) == []
