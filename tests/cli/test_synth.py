import shutil
import subprocess
import sys

import pytest
import soundfile

from tests.support.vocoders import write_vocos
from tts_ds.audio.mel import MelSettings
from tts_ds.cli import main


@pytest.fixture(scope="module")
def run(tone_shards, tmp_path_factory):
    """Its shards are gone."""
    folder = tmp_path_factory.mktemp("synth") / "run"
    shards = shutil.copytree(tone_shards, folder.with_name("shards"))
    keys = [f"data.path={shards}", f"run.dir={folder}", "train.updates=2", "data.batch_seconds=4", "model.steps=2"]
    subprocess.run([sys.executable, "-m", "tts_ds", "train", "flow-tiny", *keys], check=True)
    shutil.rmtree(shards)
    return str(folder)


def test_both_forms_speak_from_a_run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lines.txt").write_text("a b\n\na b c a b c\n")
    assert main(["synth", run, "--texts", "lines.txt", "--out", "many"]) == 0
    first, second = sorted((tmp_path / "many").iterdir())
    assert (first.name, second.name) == ("00000.wav", "00001.wav")
    assert 0 < soundfile.info(first).frames < soundfile.info(second).frames

    (tmp_path / "lines.txt").write_text("c\n")
    assert main(["synth", run, "--texts", "lines.txt", "--out", "many"]) == 2

    assert main(["synth", run, "--text", "a b", "--out", "slow.wav", "--speed", "0.5"]) == 0
    assert soundfile.info("slow.wav").frames == pytest.approx(2 * soundfile.info(first).frames, rel=0.1)

    prompt = ["--prompt", str(second), "--prompt-text", "a b c a b c"]
    assert main(["synth", run, "--text", "a b", "--out", "prompted.wav", *prompt]) == 0
    assert 0 < soundfile.info("prompted.wav").frames < soundfile.info(second).frames


def test_a_symbol_that_cannot_be_read_names_its_line_and_nothing_is_written(run, tmp_path, capsys):
    (tmp_path / "lines.txt").write_text("a b\n\n\nb ж\n")
    assert main(["synth", run, "--texts", str(tmp_path / "lines.txt"), "--out", str(tmp_path / "out")]) == 2
    assert f"Line 4 of {tmp_path / 'lines.txt'} has symbols that the model never saw" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_bundle_speaks_the_same_samples_elsewhere_once_its_run_is_gone(run, tmp_path):
    def spoken(source, out):
        options = ["--texts", str(tmp_path / "lines.txt"), "--seed", "3", "--steps", "1", "--out", str(tmp_path / out)]
        prompt = ["--prompt", str(tmp_path / "plain-run/00000.wav"), "--prompt-text", "a b"] if "voice" in out else []
        assert main(["synth", str(source), *options, *prompt]) == 0
        return [soundfile.read(path, dtype="int16")[0].tolist() for path in sorted((tmp_path / out).iterdir())]

    (tmp_path / "lines.txt").write_text("a b\n" + "c a b " * 34)
    own = shutil.copytree(run, tmp_path / "run")
    expected = spoken(own, "plain-run"), spoken(own, "voice-run")
    assert all(any(samples) for take in expected for samples in take)
    assert main(["export", str(own), str(tmp_path / "bundle")]) == 0
    copy = shutil.copytree(tmp_path / "bundle", tmp_path / "else where" / "голос")
    for folder in (own, tmp_path / "bundle"):
        shutil.rmtree(folder)
    assert (spoken(copy, "plain-copy"), spoken(copy, "voice-copy")) == expected
    # Nor can it know of the run's first home.
    assert not any(run.removesuffix("/run").encode() in file.read_bytes() for file in copy.iterdir())
    assert "too_early" in (copy / "README.md").read_text()


def test_the_named_vocoder_makes_the_sound(run, tmp_path, capsys):
    def synth(out, *options):
        return main(["synth", run, "--text", "a b", "--out", str(tmp_path / out), *options])

    write_vocos(tmp_path / "fits", MelSettings(8000, 48, 160, 512))
    write_vocos(tmp_path / "other", MelSettings(8000, 48, 128, 512))
    assert synth("plain.wav") == synth("vocos.wav", "--vocoder", str(tmp_path / "fits")) == 0
    plain, neural = (soundfile.read(tmp_path / name)[0] for name in ("plain.wav", "vocos.wav"))
    assert len(plain) == len(neural) and (plain != neural).any()
    assert synth("other.wav", "--vocoder", str(tmp_path / "other")) == 2
    assert "audio.hop_length: 128 for the vocoder, 160 for the model" in capsys.readouterr().err


def test_it_does_not_load_deepspeed(run, tmp_path):
    script = "import sys; from tts_ds.cli import main; sys.exit(main(sys.argv[1:]) or 'deepspeed' in sys.modules)"
    command = [sys.executable, "-c", script, "synth", run, "--text", "a", "--out", tmp_path / "a.wav"]
    assert subprocess.run(command).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--text a --out a.wav", "nowhere does not exist"),
        ("--text= --out a.wav", "--text is empty"),
        ("--text a --out a.txt", ".wav"),
        ("--texts absent.txt --out many", "absent.txt cannot be read"),
        ("--texts absent.txt --out a.wav", "Give a folder"),
        ("--text a --out a.wav --prompt-text a", "Give that with --prompt"),
        ("--text a --out ./me.wav --prompt me.wav --prompt-text a", "would overwrite"),
    ],
)
def test_mistakes_end_in_a_message(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["synth", "nowhere", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
