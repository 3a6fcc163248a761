import json
import os
import re
import signal

import pytest

from captionplan.experiments.record import gather

STUDY = """
recipe: hsplan-tiny
through: captioner
set: {pointer.epochs: 1, captioner.epochs: 1, model.width: 16, logging.wandb: disabled}
rows:
  - {name: killed, set: {captioner.lr: 0.001}}
  - {name: second, set: {captioner.lr: 0.002}}
  - {name: third, set: {captioner.lr: 0.003}}
"""


@pytest.mark.slow
def test_a_killed_row_costs_no_other_and_a_shared_stage_is_trained_once(start, cli, scenes, tmp_path):
    (tmp_path / "rates.yaml").write_text(STUDY)
    command = ["study", tmp_path / "rates.yaml", "--data", scenes, "--run", tmp_path / "run"]
    job = start(*command, "--cpus", 2)
    while not (found := re.search(r"killed.*process (\d+)", line := job.process.stderr.readline())):
        assert line
    os.kill(int(found[1]), signal.SIGKILL)
    out, _ = job.process.communicate()
    assert (job.process.returncode, "1 of 3 failed" in out) == (1, True)
    logs = "".join(path.read_text() for path in tmp_path.glob("run/logs/*/*.log"))
    assert (logs.count("pointer: training"), logs.count("captioner: training")) == (1, 2)
    again = cli(*command)
    assert (again.status, again.err.count(": training"), len(gather([tmp_path / "run"]))) == (0, 1, 3)


@pytest.mark.slow
def test_doctor_finds_that_two_ranks_give_one_ranks_losses(cli):
    found = json.loads(cli("doctor", "--cpus", 2, "--json").out)
    assert found["ok"]
    assert [own["method"] for own in found["checks"] if own["device"] == "gloo"] == [
        "hsplan",
        "compcap",
        "wordplan",
        "transformer",
    ]
