"""`python -m captionplan`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts the current folder first, where a checkpoint could name any file. PYTHONPATH still counts.
    if not sys.flags.safe_path and Path(sys.path[0]) == Path.cwd():
        del sys.path[0]

    from captionplan.cli.app import main

    main()
