import json
import os
import sys
import time
from dataclasses import replace

import pytest

from tests.harness.ranks import command
from tests.support.runs import ALIGNER, FAILING, add_probe, add_sample, make_run
from tts_ds.cli import main
from tts_ds.report.status import describe, read_status
from tts_ds.runs import jsonl


def test_json_has_the_newest_verdict_and_the_pace(tmp_path, capsys):
    run = make_run(tmp_path, done=120)
    add_probe(run, 50)
    add_probe(run, 100, FAILING)
    os.utime(run.metrics, (0, time.time() - 7200))
    assert main(["status", str(tmp_path), "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    expected = {"update": 120, "verdict": "not_learning", "cause": "target_leak", "probed_at": 100, "updates": 400}
    assert shown.items() >= expected.items()
    assert (shown["seconds_left"], shown["audio_hours_per_hour"], shown["evidence"]) == (140, 40, ["It leaks."])
    assert 7200 <= shown["seconds_since_update"] < 10_000
    assert main(["status", str(tmp_path)]) == 0
    assert "not_learning (target_leak) since update 100. It can see." in capsys.readouterr().out


@pytest.mark.parametrize("later", [0, 1, 30, 31, 32, 500])
def test_totals_are_found_however_far_back_they_are(tmp_path, monkeypatch, later):
    monkeypatch.setattr("tts_ds.report.files._TAIL_BYTES", 1000)
    run = make_run(tmp_path, done=0)
    lines = [{"update": 1, "skipped_total": 49}, {"update": 2, "skipped_total": 50, "held_out_loss": 1.25}]
    lines += [{"update": 3 + number, "loss": 1.0} for number in range(later)]
    run.metrics.write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"skipped_total": 5')
    status = read_status(run)
    assert (status.skipped_updates, status.validation_loss) == (50, 1.25)


def test_throughput_is_weighed_by_time_and_names_the_usual_slowest_rank(tmp_path):
    run = make_run(tmp_path, done=0)
    keys = ("ranks", "seconds", "peak_share", "data_wait_seconds", "slowest_rank", "slowest_rank_excess")
    rows = [(8, 1, 0.5, 0, 7, 0.9), (4, 1, 0.5, 0, 2, 0.1), (4, 1, 0.5, 0, 0, 0.0), (4, 7, 0.1, 1, 2, 0.3)]
    for update, row in enumerate(rows, 1):
        others = {"update": update, "audio_seconds": 50, "padding_share": 0.02, "peak_memory_gigabytes": update}
        jsonl.append_line(run.metrics, others | dict(zip(keys, row, strict=True)))
    expected = {
        "speed": "2.5 s an update, 20 h of audio/h",
        "MFU": "22.0% of peak",
        "data wait": "10.0% of the time",
        "padding": "2.0% of frames",
        "memory": "4.0 GB a rank at most",
        "slowest": "rank 2 in 67% of updates, by 20%",
    }
    assert read_status(run).facts().items() >= expected.items()


@pytest.mark.parametrize(("done", "enabled", "words"), [(0, True, "not been probed"), (7, False, "monitor is off")])
def test_a_run_without_a_probe_is_too_early(tmp_path, done, enabled, words):
    status = read_status(make_run(tmp_path, done, enabled=enabled))
    assert (status.update, status.verdict, status.cause) == (done, "too_early", None)
    assert words in describe(status)


def test_unfinished_lines_and_figures_that_were_not_finite_are_passed_over(tmp_path):
    run = make_run(tmp_path)
    add_probe(run, 100, FAILING, aligner=replace(ALIGNER, duration_error=float("nan")))
    jsonl.append_line(run.metrics, {"update": 101, "loss": float("nan")})
    for path in (run.metrics, run.monitor):
        with path.open("a") as file:
            file.write('{"update": 102}')
    status = read_status(run)
    assert (status.update, status.loss, status.cause, status.seconds_per_update) == (101, None, "target_leak", 0.5)


def test_only_the_end_of_the_metrics_is_read(tmp_path):
    run = make_run(tmp_path)
    # A hole that takes no room on the disk, and more than any memory.
    os.truncate(run.metrics, 1 << 40)
    with run.metrics.open("a") as file:
        file.write('\n{"update": 399, "skipped_total": 0, "held_out_loss": 1.5}\n')
    update = read_status(run).update
    run.metrics.unlink()
    assert update == 399


@pytest.mark.parametrize("name", ["status", "report"])
def test_what_is_not_a_run_is_refused_with_a_hint(tmp_path, capsys, name):
    run = make_run(tmp_path / "runs" / "first")
    run.checkpoint(100).mkdir(parents=True)
    damaged, newer = make_run(tmp_path / "damaged"), make_run(tmp_path / "newer")
    damaged.description.write_text("[1]")
    jsonl.append_line(newer.monitor, {"update": 1, "version": 99})
    mistakes = {
        tmp_path / "missing": "does not exist",
        tmp_path / "runs": f"Did you mean {run.path}?",
        run.checkpoint(100): f"Did you mean {run.path}?",
        run.metrics: f"Did you mean {run.path}?",
        damaged.path: "is damaged",
        newer.path: "Upgrade",
    }
    for path, words in mistakes.items():
        assert main([name, str(path)]) == 2
        shown = capsys.readouterr()
        assert words in shown.err and not shown.out
    assert not list(tmp_path.rglob("*.html"))


def test_neither_command_loads_torch_or_trips_over_a_name(tmp_path):
    run = make_run(tmp_path)
    add_probe(run, 100, replace(FAILING, summary="Источник \x1b[2J"))
    add_sample(run, 100)
    script = (
        "import sys; from tts_ds.cli import main;"
        "exit(main(['status', sys.argv[1]]) or main(['report', sys.argv[1]]) or 'torch' in sys.modules)"
    )
    done = command(sys.executable, "-c", script, tmp_path, PYTHONIOENCODING="ascii")
    assert done.returncode == 0, done.stderr
    assert "\\u0418" in done.stdout and "\x1b" not in done.stdout
