import shlex
import shutil
import sys
import zipfile

import pytest
import soundfile

from tests.harness.ranks import ROOT, command
from tts_ds.runs.jsonl import read_lines


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "speech.wav").write_text("mine")
    done = command("tts-ds", "demo", "--out", tmp_path)
    assert done.returncode == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_in_an_unrelated_folder(tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    built = command(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, source)
    assert built.returncode == 0, built.stderr
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    (tmp_path / "elsewhere").mkdir()
    installed = {"cwd": tmp_path / "elsewhere", "PYTHONPATH": str(tmp_path / "site")}
    where = command(sys.executable, "-c", "import tts_ds; print(tts_ds.__file__)", **installed)
    assert where.stdout.startswith(str(tmp_path / "site"))

    done = command("tts-ds", "demo", "--updates", 20, **installed)
    assert done.returncode == 0, done.stderr
    out = tmp_path / "elsewhere" / "tts-ds-demo"
    assert {(line["ranks"], line["zero_stage"]) for line in read_lines(out / "run/metrics.jsonl")} == {(2, 1)}
    assert soundfile.info(out / "speech.wav").duration > 0.5
    assert "Verdict: too_early" in done.stdout
    assert "tts-ds-demo/run/report.html" in done.stdout
    assert "<audio" in (out / "run/report.html").read_text()
    assert command(*shlex.split(done.stdout.splitlines()[-1]), **installed).returncode == 0
    assert (out / "next.wav").exists()
    assert command("tts-ds", "templates", ".", **installed).returncode == 0
    assert (out.parent / "launch/node.sh").read_bytes() == (ROOT / "launch/node.sh").read_bytes()
