import subprocess
import sys

import pytest
import soundfile

from tts_ds.cli import main


@pytest.fixture(scope="module")
def run(tone_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("synth") / "run"
    keys = [f"data.path={tone_shards}", f"run.dir={folder}", "train.updates=2", "data.batch_seconds=4", "model.steps=2"]
    subprocess.run([sys.executable, "-m", "tts_ds", "train", "flow-tiny", *keys], check=True)
    return str(folder)


def test_both_forms_speak_from_a_run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lines.txt").write_text("a b\n\na b c a b c\n")
    assert main(["synth", run, "--texts", "lines.txt", "--out", "many"]) == 0
    first, second = sorted((tmp_path / "many").iterdir())
    assert (first.name, second.name) == ("00000.wav", "00001.wav")
    assert 0 < soundfile.info(first).frames < soundfile.info(second).frames

    assert main(["synth", run, "--text", "a b", "--out", "slow.wav", "--speed", "0.5"]) == 0
    assert soundfile.info("slow.wav").frames == pytest.approx(2 * soundfile.info(first).frames, rel=0.1)

    prompt = ["--prompt", str(second), "--prompt-text", "a b c a b c"]
    assert main(["synth", run, "--text", "a b", "--out", "prompted.wav", *prompt]) == 0
    assert 0 < soundfile.info("prompted.wav").frames < soundfile.info(second).frames


def test_it_does_not_load_deepspeed(run, tmp_path):
    script = "import sys; from tts_ds.cli import main; sys.exit(main(sys.argv[1:]) or 'deepspeed' in sys.modules)"
    command = [sys.executable, "-c", script, "synth", run, "--text", "a", "--out", tmp_path / "a.wav"]
    assert subprocess.run(command).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--text a --out a.wav", "nowhere does not exist"),
        ("--text= --out a.wav", "--text is empty"),
        ("--text a --out a.mp3", "ends in .wav"),
        ("--texts absent.txt --out many", "absent.txt cannot be read"),
        ("--texts absent.txt --out a.wav", "Give a folder"),
        ("--text a --out a.wav --prompt me.wav", "go together"),
        ("--text a --out ./me.wav --prompt me.wav --prompt-text a", "would overwrite"),
    ],
)
def test_mistakes_end_in_a_message(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["synth", "nowhere", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
