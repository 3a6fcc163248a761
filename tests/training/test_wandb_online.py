"""The real client, online, against a local server that stands in for W&B's."""

import gzip
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import wandb

from captionplan.models.stages.stage import Stage
from tests.samples import QUICK


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") else body)
        if self.path.endswith("file_stream"):
            rows = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.server.history.setdefault(self.path.split("/")[-2], []).extend(map(json.loads, rows))
            return self.answer({"exitcode": None, "limits": {}})
        query, given = request["query"], request.get("variables") or {}
        if "createRunFiles" in query:
            return self.answer({"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}})
        if "upsertBucket" not in query:
            return self.answer(
                {"data": {"viewer": {"id": "1", "entity": "team"}} if "viewer" in query else {}}
            )
        if self.server.refuses:
            return self.answer({"errors": [{"message": "permission denied"}]}, 403)
        if given.get("jobType"):
            self.server.runs.append((given["name"], given["jobType"]))
        project = {"id": "1", "name": "captionplan", "entity": {"id": "1", "name": "team"}}
        bucket = {"id": "1", "name": given.get("name") or "", "displayName": "run", "project": project}
        return self.answer({"data": {"upsertBucket": {"bucket": bucket, "inserted": True}}})

    def answer(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.runs, server.history, server.refuses = [], {}, False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "API_KEY": "0" * 40,
            "MODE": "online",
        }
        variables |= {f"{name}_DIR": str(tmp_path / "wandb") for name in ("DATA", "CACHE", "CONFIG")}
        for name, value in (variables | {"ERROR_REPORTING": "false"}).items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        wandb.teardown()
        yield server
        wandb.teardown()
        server.shutdown()


@pytest.fixture
def command(scenes, tmp_path):
    options = ["--run", tmp_path / "run", "--through", "captioner", *QUICK, "pointer.epochs=2"]
    return ["train", "hsplan-tiny", "--data", scenes, *options, "logging.wandb=offline"]


def test_each_stage_has_its_own_run_and_resumes_it(server, command, cli, monkeypatch):
    def interrupt(stage, *_):
        if stage.global_step == 5:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setenv("WANDB_RUN_ID", "job7")
    with monkeypatch.context() as patch:
        patch.setattr(Stage, "on_train_batch_start", interrupt)
        assert cli(*command).status == 143
    monkeypatch.delenv("WANDB_RUN_ID")
    assert cli(*command).status == 0
    (pointer, _), (captioner, _) = runs = list(dict.fromkeys(server.runs))
    assert (pointer, [stage for _, stage in runs]) == ("job7-pointer", ["pointer", "captioner"])
    assert [row["epoch"] for row in server.history[pointer] if "epoch" in row] == [1, 2]
    assert any("val/CIDEr-D" in row for row in server.history[captioner])


def test_a_server_that_refuses_leaves_an_offline_log(server, command, cli, tmp_path):
    server.refuses = True
    result = cli(*command, "--through", "pointer")
    assert (result.status, "could not start online" in result.err) == (0, True)
    assert list(tmp_path.glob("run/pointer/wandb/offline-run-*/*.wandb"))


def test_a_notebooks_open_run_is_not_taken_for_a_missing_key(server, command, cli, tmp_path):
    with wandb.init(dir=tmp_path, settings=wandb.Settings(console="off")) as own:
        assert cli(*command, "--through", "pointer").status == 0
        assert wandb.run is own
    assert {stage for _, stage in server.runs} == {"pointer"}


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_wandb_mode_keeps_an_online_recipe_at_home(server, command, cli, tmp_path, monkeypatch, mode):
    monkeypatch.setenv("WANDB_MODE", mode)
    assert cli(*command, "logging.wandb=online", "--through", "pointer").status == 0
    assert (server.runs, (tmp_path / "run/pointer/wandb").exists()) == ([], mode == "offline")


def test_a_missing_key_is_refused_before_training(server, command, cli, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    result = cli(*command)
    assert result.status == 2
    assert "needs a key" in result.err
    assert not (tmp_path / "run/pointer").exists()
