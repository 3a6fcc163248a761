"""The `captionplan` command. Each command imports what it needs when called, so `--help` is quick."""

import errno
import inspect
import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from typer import Typer

from captionplan.cli import caption_commands as captions
from captionplan.cli import data_commands as data
from captionplan.cli import experiment_commands as experiments
from captionplan.cli import model_commands as models
from captionplan.cli.options import TrustCode
from captionplan.runtime import plugins
from captionplan.runtime.errors import BAD_PATH, NOT_ON_WINDOWS, InputError

app = Typer(
    help="Image captioners that plan before they write.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

OPEN_MODELS = (
    captions.caption, captions.serve, captions.gallery, captions.judge, models.finetune, models.train,
    models.evaluate, models.export, data.inspect, experiments.study,
)  # fmt: skip


def _with_trust_code(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(trust_code: bool, **options: Any) -> None:
        plugins.PROCESS.everything = trust_code
        command(**options)

    flag = inspect.Parameter(
        "trust_code", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=TrustCode
    )
    signature = inspect.signature(command)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), flag])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | {"trust_code": TrustCode}
    return run


for command in (
    captions.caption, captions.serve, captions.gallery, models.finetune, models.demo, data.synth,
    data.extract, data.import_, data.prepare, data.inspect, models.train, models.evaluate, experiments.score,
    experiments.compare, models.export, experiments.study, experiments.reproduce, experiments.trial,
    experiments.report, captions.judge, captions.tally, models.doctor,
):  # fmt: skip
    app.command(command.__name__.rstrip("_"))(
        _with_trust_code(command) if command in OPEN_MODELS else command
    )


def main() -> None:
    if sys.platform == "win32":
        _fail(NOT_ON_WINDOWS)
    if not _on_several_nodes():  # where torch's warnings are all that explains a network fault
        os.environ.setdefault(
            "TORCH_CPP_LOG_LEVEL", "ERROR"
        )  # DDP advises on arguments that a user cannot reach
    plugins.PROCESS.reset()
    try:
        app(prog_name="captionplan")
    except InputError as error:
        _fail(str(error))
    except BAD_PATH as error:
        _fail(f"{error.filename}: {error.strerror}. Check the path." if error.filename else str(error))
    except OSError as error:
        if error.errno == errno.EROFS:
            _fail(f"{error.filename} is on a read-only file system. Write somewhere else.")
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _fail(f"{error.strerror}. What was saved before is whole. Make room, and run the same command.", 1)


def _on_several_nodes() -> bool:
    launched = os.environ.get("WORLD_SIZE") != os.environ.get("LOCAL_WORLD_SIZE")
    return launched or os.environ.get("SLURM_NNODES", "1") != "1"


def _fail(message: str, status: int = 2) -> None:
    print(f"captionplan: {message}", file=sys.stderr)
    sys.exit(status)
