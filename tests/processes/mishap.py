"""The command line, with the mishap in $MISHAP: what, in which stage, at which step, and on which rank."""

import os
import resource
import signal
import time
from pathlib import Path

from captionplan.cli.app import main
from captionplan.models.stages.stage import Stage


def die_while_writing(path, content):
    path.write_text("half a file")
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for_the_test():
    Path(os.environ["WAITING"]).touch()
    while Path(os.environ["WAITING"]).exists():
        time.sleep(0.05)


MISHAPS = {
    "raise": lambda: 1 / 0,
    "full disk": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    "kill in a save": lambda: setattr(Path, "write_bytes", die_while_writing),
    "wait": wait_for_the_test,
}


def before_a_step(stage, *_):
    what, *place = os.environ["MISHAP"].split(",")
    if place == [type(stage).__name__, str(stage.trainer.datamodule.step), str(stage.global_rank)]:
        MISHAPS[what]()


if __name__ == "__main__":
    Stage.on_train_batch_start = before_a_step
    main()
