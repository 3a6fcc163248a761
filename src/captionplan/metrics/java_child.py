"""The child process that calls pycocoevalcap's METEOR or SPICE. It writes nothing inside that package."""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

from platformdirs import user_cache_path

from captionplan.runtime.storage import turn

Texts = dict[int, list[str]]
Scores = tuple[float, list[float]]  # the corpus's, and each caption's

SECONDS_OF_SILENCE = 30  # from the server that CoreNLP comes from


def meteor(references: Texts, captions: Texts, folder: Path) -> Scores:
    from pycocoevalcap.meteor.meteor import Meteor

    scorer = Meteor()
    try:
        return scorer.compute_score(references, captions)
    except (OSError, ValueError):
        scorer.lock.release()  # or its __del__ would wait for ever
        scorer.meteor_p.kill()
        if said := scorer.meteor_p.stderr.read1().decode(errors="replace"):
            raise RuntimeError(said) from None
        raise


def spice(references: Texts, captions: Texts, folder: Path) -> Scores:
    from pycocoevalcap.spice import get_stanford_models as corenlp
    from pycocoevalcap.spice import spice

    installed, cache = Path(corenlp.SPICEDIR), user_cache_path("captionplan", ensure_exists=True) / "spice"
    spice.TEMP_DIR, spice.CACHE_DIR = str(folder), str(cache / "parses")
    with turn(cache.with_suffix(".lock")):
        if not (installed / corenlp.SPICELIB / f"{corenlp.JAR}.jar").exists():
            # The jar finds CoreNLP in the folder beside it, so both go where they can be written.
            for jar in installed.rglob("*.jar"):
                (copy := cache / jar.relative_to(installed)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(jar, copy)
            corenlp.SPICEDIR, spice.SPICE_JAR = str(cache), str(cache / spice.SPICE_JAR)
        socket.setdefaulttimeout(SECONDS_OF_SILENCE)
        try:
            scorer = spice.Spice()
        except OSError as error:
            raise RuntimeError(f"CoreNLP could not be downloaded into {cache}: {error}") from None
        whole, by_image = scorer.compute_score(references, captions)
        return whole, [scores["All"]["f"] for scores in by_image]


def main(metric: str, folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    references, captions = (
        {i: texts[part] for i, texts in enumerate(job)} for part in (slice(1, None), slice(1))
    )
    try:
        scores = {"METEOR": meteor, "SPICE": spice}[metric](references, captions, folder)
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    (folder / "score").write_text(json.dumps(scores))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
