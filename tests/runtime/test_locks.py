"""Waiting for a lock, being refused one, and going without."""

import errno
import fcntl
import threading

import pytest

from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import collected
from captionplan.runtime.storage import turn


def test_a_second_taker_is_refused_until_the_first_is_done(tmp_path):
    path = tmp_path / "new" / ".lock"
    with turn(path), pytest.raises(InputError, match="Taken"), turn(path, "Taken."):
        pass
    with turn(path, "Taken."):
        assert path.exists()


def test_one_who_waited_holds_the_lock_though_its_file_was_removed(tmp_path, monkeypatch):
    path, waiting, holding, done = tmp_path / ".lock", *(threading.Event() for _ in range(3))

    def wait():
        with turn(path):
            holding.set()
            done.wait()

    with turn(path):
        monkeypatch.setattr(fcntl, "flock", lambda *given, real=fcntl.flock: (waiting.set(), real(*given)))
        threading.Thread(target=wait, daemon=True).start()
        waiting.wait()
        assert not holding.is_set()
        path.unlink()
    holding.wait()
    with pytest.raises(InputError), turn(path, "Taken."):
        pass
    done.set()


def test_without_locks_a_job_goes_ahead_and_says_so(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with collected() as notices, turn(tmp_path / ".lock", "Taken."):
        assert "would not be noticed" in notices[0]
