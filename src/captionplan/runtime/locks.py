"""File locks, on file systems that have them. Lustre and some NFS mounts do not."""

import errno
import fcntl
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from filelock import FileLock

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # the last is the kernel's own ENOTSUPP


def turn(path: Path) -> AbstractContextManager[object]:
    """Wait for whoever holds `path`. Where nothing can be locked, go ahead."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=path.parent) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            return nullcontext()
    return FileLock(path)
