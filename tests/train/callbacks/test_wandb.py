"""Real W&B: offline, or against a loopback server that never answers."""

import json
import os
import signal
import socket
import struct
import sys
import time
import uuid
from contextlib import closing, suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import soundfile
from PIL import Image

from tests.harness.ranks import TINY_FLOW, command
from tts_ds.config.schema import Recipe, WandbConfig
from tts_ds.distributed.world import World
from tts_ds.evaluation.metrics import Metric
from tts_ds.evaluation.trend import Evaluation
from tts_ds.monitor.results import AlignerResult, EmbeddingResult, Gap, Probe, ProbeResult, Verdict
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import cut_after
from tts_ds.train.callbacks import UpdateResult
from tts_ds.train.callbacks.loggers import JsonlLogger
from tts_ds.train.callbacks.wandb_logger import WandbLogger

GAP = Gap(0.002, 0.004, 32)
ALIGNER, EMBEDDING = AlignerResult("monitor", 600, GAP, 1, 2, 0.1, 0.1), EmbeddingResult(0.01, 0.1, 20, 0.9, 0)
READING = ProbeResult(GAP, GAP, {"0.9": GAP}, {}, True, None, False, ALIGNER, EMBEDDING)
FAILURE = Verdict("not_learning", "transcripts_mismatch", "They do not belong.", "Listen.", since=2)


@pytest.fixture(autouse=True)
def silent_server(monkeypatch, tmp_path):
    """The only host that W&B knows of. It has no login either, and nothing of it may outlive the test."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("TRACKING_TEST", uuid.uuid4().hex)
        yield server
        wait_until(lambda: not started_here())


@pytest.fixture
def run(tmp_path):
    (tmp_path / "my run").mkdir()
    return RunFolder(tmp_path / "my run")


def started_here():
    mark = os.environ["TRACKING_TEST"]
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("TRACKING_TEST") == mark
    ]


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_message(capfd, words):
    said = []
    wait_until(lambda: said.append(capfd.readouterr().err) or words in "".join(said))
    return "".join(said)


class Tracked:
    """The two loggers, driven as a trainer would."""

    def __init__(self, run, after=0, **keys):
        recipe = Recipe(wandb=WandbConfig("speech", **{"mode": "offline", **keys}))
        run.description.write_text(json.dumps({"recipe": recipe.to_dict()}))
        for path in (run.metrics, run.monitor):
            cut_after(path, after)
        self.loggers = JsonlLogger([]), WandbLogger(recipe.wandb)
        for logger in self.loggers:
            logger.trainer = SimpleNamespace(run=run, update=after, world=World(0, 1, None, "gloo", None))
            logger.on_phase_start()

    def log(self, metrics, probe, evaluation=None):
        for logger in self.loggers:
            logger.on_update_end(UpdateResult(None, metrics, {}, probe, evaluation))

    def close(self, failed=False):
        with suppress(ZeroDivisionError), closing(self.loggers[1]):
            assert 1 / (not failed)


def records(path, kind):
    """W&B's log is LevelDB's: blocks of 32 KiB, in which each piece of a record has a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, pieces, found = path.read_bytes(), 7, b"", []
    while position + 7 <= len(content):
        _, size, part = struct.unpack_from("<IHB", content, position)
        pieces += content[position + 7 :][:size]
        position += 7 + size
        position += room if (room := -position % 32768) < 7 else 0
        if part in (1, 4):
            found.append(Record.FromString(pieces))
            pieces = b""
    return [getattr(record, kind) for record in found if record.HasField(kind)]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def logs_of(run):
    return sorted(run.path.glob("wandb/offline-run-*/*.wandb"))


def write_samples(folder):
    folder.mkdir(parents=True)
    for name in ("0.wav", "0-real.wav"):
        soundfile.write(folder / name, np.zeros(800), 8000)
    for name in ("0-mel.png", "0-alignment.png", "0-real-mel.png"):
        Image.new("L", (4, 3)).save(folder / name)
    (folder / "samples.json").write_text(json.dumps({"version": 1, "clips": [{"text": "one", "source": "a.wav"}]}))


def test_the_trainer_does_not_import_wandb():
    script = "import sys, tts_ds.train.run; print('wandb' in sys.modules)"
    assert command(sys.executable, "-c", script).stdout == "False\n"


def test_metrics_probes_media_and_one_alert_arrive_and_a_resume_keeps_the_run(run, capfd):
    write_samples(run.samples / "update-00000002")
    write_samples(run.samples / "update-00000003")
    (run.samples / "update-00000003/samples.json").write_text("{")
    first = Tracked(run, recordings=True)
    first.log({"update": 1, "loss": 1.5, "grad_norm": None, "non_finite_clips": []}, Probe(1))
    for update in (2, 3):
        first.log({"update": update, "loss": 1.0}, Probe(update, FAILURE, READING))
    first.close(failed=True)
    second = Tracked(run, after=1)
    second.log({"update": 2, "loss": 0.5}, None)
    second.close()
    assert "warning" not in capfd.readouterr().err

    before, after = logs_of(run)
    started, resumed = (records(path, "run")[0] for path in (before, after))
    assert started.run_id == resumed.run_id == json.loads((run.path / "wandb.json").read_text())["id"]
    assert (started.project, started.display_name) == ("speech", "my run")
    assert values(started.config.update)["optimizer"]["learning_rate"] == Recipe().optimizer.learning_rate
    assert ("*", "update") in [(metric.glob_name, metric.step_metric) for metric in records(before, "metric")]
    rows = [values(row.item) for path in (before, after) for row in records(path, "history")]
    assert [(row["update"], row["loss"]) for row in rows] == [(1, 1.5), (2, 1.0), (3, 1.0), (2, 0.5)]
    assert [row["monitor/verdict"] for row in rows[:2]] == ["too_early", "not_learning"]
    assert (rows[1]["monitor/gap.value"], rows[1]["monitor/embedding.effective_rank"]) == (0.002, 20)
    assert (rows[1]["samples/0._type"], rows[1]["samples/0-alignment._type"]) == ("audio-file", "image-file")
    assert rows[1]["samples/0.caption"] == "one"
    assert len([path for path in before.parent.glob("files/media/**/*") if path.is_file()]) == 5
    (alert,) = records(before, "alert")
    assert "transcripts_mismatch" in alert.title and "Listen." in alert.text
    assert [records(path, "exit")[0].exit_code for path in (before, after)] == [1, 0]


@pytest.mark.slow
def test_evaluations_arrive_with_one_alert_when_the_run_gets_worse(run):
    logger = Tracked(run)
    for update, worse_since in [(1, None), (2, 2), (3, 2)]:
        figures = {"wer": Metric(update / 10, 0.05, 0.4, 64)}
        evaluation = Evaluation(update, figures, {"wer": Metric(0.03, None, None, 1)}, (), "wer", 1, 0.1, worse_since)
        logger.log({"update": update} | evaluation.metrics(), None, evaluation)
    logger.close()
    (log,) = logs_of(run)
    rows = [values(row.item) for row in records(log, "history")]
    assert [(row["eval/wer"], row["eval/floor/wer"]) for row in rows] == [(0.1, 0.03), (0.2, 0.03), (0.3, 0.03)]
    assert [alert.title for alert in records(log, "alert")] == ["Getting worse at update 2"]


def test_a_wanted_login_is_one_warning_and_no_prompt(run, capfd):
    online = Tracked(run, mode="online")
    online.log({"update": 1}, None)
    online.close()
    out, err = capfd.readouterr()
    assert out == "" and len(err.splitlines()) == 1
    assert "API key" in err and "wandb.mode=offline" in err


def test_a_server_that_never_answers_is_given_up_while_training_goes_on(run, capfd, monkeypatch, silent_server):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    online = Tracked(run, mode="online", timeout_seconds=5)
    wait_until(lambda: online.log({"update": 1, "loss": 1.0}, None) or not started_here())
    online.log({"update": 2}, None)
    assert len(capfd.readouterr().err.splitlines()) == 1
    online.close()
    assert not capfd.readouterr().err
    silent_server.setblocking(False)
    silent_server.accept()[0].close()


@pytest.mark.parametrize(("fault", "cause"), [("suspend", "did not finish"), ("kill", "ended with status")])
def test_a_stall_or_a_crash_in_mid_run_is_one_warning(run, capfd, fault, cause):
    offline = Tracked(run)
    wait_for_message(capfd, "offline, in")
    offline.loggers[1]._settings = WandbConfig(timeout_seconds=1)
    for process in started_here():
        getattr(process, fault)()
    for update in range(5000):  # far more than a pipe holds
        offline.log({"update": update + 1, "loss": 1.0}, None)
    offline.close()
    (warning,) = capfd.readouterr().err.splitlines()
    assert cause in warning


def test_a_schedulers_warning_to_every_process_loses_nothing(run, capfd):
    def signal_all():
        for process in started_here():
            for number in (signal.SIGUSR1, signal.SIGUSR2):
                process.send_signal(number)

    offline = Tracked(run)
    signal_all()
    said = wait_for_message(capfd, "W&B")
    offline.log({"update": 1, "loss": 2.0}, None)
    signal_all()
    offline.log({"update": 2, "loss": 1.0}, None)
    offline.close()
    assert "W&B is off" not in said + capfd.readouterr().err
    (log,) = logs_of(run)
    assert [values(row.item)["loss"] for row in records(log, "history")] == [2.0, 1.0]
    assert records(log, "exit")[0].exit_code == 0


def test_a_killed_trainer_leaves_a_closed_run_and_no_process(run):
    script = (
        "import os, sys, time; from tests.train.callbacks.test_wandb import *\n"
        "run = RunFolder(sys.argv[1]); tracked = Tracked(run)\n"
        "while not (run.path / 'wandb.json').exists(): time.sleep(0.05)\n"
        "os.kill(os.getpid(), 9)"
    )
    assert command(sys.executable, "-c", script, run.path).returncode == -9
    wait_until(lambda: not started_here())
    assert records(logs_of(run)[0], "exit")[0].exit_code == 1


@pytest.mark.slow
def test_two_ranks_make_one_run(run, tone_shards):
    keys = [f"data.path={tone_shards}", f"run.dir={run.path}", "train.updates=3", "monitor.enabled=true"]
    done = command("tts-ds", "train", TINY_FLOW, *keys, "wandb.project=speech", "wandb.mode=offline", "--nproc", 2)
    assert done.returncode == 0 and "W&B is off" not in done.stderr, done.stderr
    (log,) = logs_of(run)
    rows = [values(row.item) for row in records(log, "history")]
    logged = [json.loads(line) for line in run.metrics.read_text().splitlines()]
    assert [(row["update"], row["loss"]) for row in rows] == [(line["update"], line["loss"]) for line in logged]
    assert "monitor/gap.value" in rows[-1] and "samples/0-alignment.path" in rows[-1]
