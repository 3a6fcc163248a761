"""The one kind of lock, between jobs and between threads. Lustre and some NFS mounts have none."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from weakref import WeakSet

from captionplan.errors import InputError
from captionplan.progress import say

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # the last is the kernel's own ENOTSUPP

_open: WeakSet[FileIO] = WeakSet()


@contextmanager
def turn(path: Path, refusal: str | None = None) -> Iterator[None]:
    """Hold the lock file `path`. Wait for whoever has it or, given a `refusal`, raise that at once.

    Where nothing can be locked, go ahead. The holder may remove the file as the last thing it does.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with FileIO(path, "a") as file:
            _open.add(file)
            if _take(file, path, refusal):
                yield
                return


def _take(file: FileIO, path: Path, refusal: str | None) -> bool:
    """False if its last holder removed the file, so that a lock on it would keep nobody out."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if refusal else 0))
    except OSError as error:
        if refusal and error.errno in (errno.EAGAIN, errno.EACCES):
            raise InputError(refusal) from None
        if error.errno not in NO_LOCKS:
            raise
        if refusal:
            say(f"{path.parent} cannot be locked ({error.strerror}), so a second job would not be noticed.")
        return True
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _leave_to_the_parent() -> None:
    """A forked loader worker can outlive its job, and must not keep the next one out."""
    for file in list(_open):
        file.close()


os.register_at_fork(after_in_child=_leave_to_the_parent)
