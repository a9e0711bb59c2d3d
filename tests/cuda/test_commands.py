"""Every command that runs a model, on the CUDA path. What they are held against was written on a CPU."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from tests.codecs import write_mimi
from tests.harness.ranks import GPU_TESTS_ON_CPU, ROOT
from tts_ds.audio.codecs import load_extractor
from tts_ds.cli import COMMANDS, build_parser, main
from tts_ds.models.lm.head import Head
from tts_ds.nn import varlen

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(GPU_TESTS_ON_CPU, reason="the other tests run them on a CPU")]
STORED = ROOT / "tests" / "train" / "format-2"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy", symlinks=True))


def on_the_gpu(capsys, *argv):
    """Run a command, require that it put something on the GPU, and return what it printed."""
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    assert main([str(word) for word in argv]) == 0
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before + 10
    return capsys.readouterr().out


def test_no_command_that_takes_a_device_is_left_out():
    parsers = next(action.choices for action in build_parser()._actions if action.choices)
    takes_a_device = {name for name in COMMANDS if "--device" in parsers[name].format_help()}
    # The demo only starts `train` and `synth`.
    assert {f"test_{name}" for name in takes_a_device - {"demo"}} <= set(globals())


def test_encode(capsys):
    mimi = write_mimi(Path("mimi").resolve())
    on_the_gpu(capsys, "encode", "shards", "--codec", mimi, "--codebooks", 2, "--nproc", 1)
    assert len(list(Path("shards/features").iterdir())) == 2
    assert not torch.backends.cudnn.allow_tf32
    samples = np.random.default_rng(0).normal(0, 0.1, 24_000).astype(np.float32)
    on_cpu, on_gpu = (
        load_extractor(str(mimi), "").to(device).encode_clips([samples], device)[0].cpu()
        for device in (torch.device("cpu"), torch.device("cuda"))
    )
    assert torch.equal(on_cpu, on_gpu)


def test_score(capsys):
    shutil.rmtree("shards/scores")
    on_the_gpu(capsys, "score", "shards", "--nproc", 1)
    found, wanted = (np.load(folder / "shards/scores/mos-1.npy") for folder in (Path(), STORED))
    assert found == pytest.approx(wanted, abs=0.02)


def test_segment(capsys):
    def rows(path):
        return [json.loads(line) for line in Path(path).read_text().splitlines()]

    shutil.copy("recordings/talk.flac", "recordings/without-text.flac")
    on_the_gpu(capsys, "segment", "recordings", "cut", "--language", "en", "--asr", "openai/whisper-base", "--nproc", 1)
    for found, wanted in zip(rows("cut/segments.jsonl"), rows("segments/segments.jsonl"), strict=True):
        assert found["text"] == wanted["text"]
        assert (found["start"], found["end"]) == pytest.approx((wanted["start"], wanted["end"]), abs=0.05)
    # Whisper mishears some words of this synthetic voice, and the aligner refuses its text, as on a CPU.
    (doubted,) = rows("cut/dropped.jsonl")
    assert doubted["recording"].endswith("without-text.flac")
    assert doubted["reason"] == "doubtful_text" and "window" in doubted["text"]


def test_eval(capsys):
    words = ["eval", "branch", "shards", "--held-out", "--asr", "none", "--nproc", 1, "--json", "--precision"]
    half, full = (json.loads(on_the_gpu(capsys, *words, precision)) for precision in ("bf16", "fp32"))
    assert half["mcd"] == pytest.approx(full["mcd"], rel=0.02)
    assert half["duration_error"] == full["duration_error"]


def test_audit(capsys):
    def scores(*options):
        shutil.rmtree("branch/audit", ignore_errors=True)
        printed = on_the_gpu(capsys, "audit", "branch", "--nproc", 1, "--json", *options)
        return {clip["source"]: clip["score"] for clip in json.loads(printed)["clips"]}

    assert scores() == pytest.approx(scores("--precision", "fp32"), abs=0.01)
    assert main(["audit", "branch", "--nproc", "1", "--precision", "bf16"]) == 2
    assert "holds this audit in fp32" in capsys.readouterr().err


@pytest.mark.parametrize("model", ["branch", "lm"])
@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_synth(capsys, model, precision):
    expected = EXPECTED[model]
    on_the_gpu(capsys, "synth", model, "--text", expected["text"], "--out", "out.wav", "--precision", precision)
    samples, _ = soundfile.read("out.wav")
    assert len(samples) == expected["samples"]
    assert np.sqrt(np.mean(samples**2)) == pytest.approx(expected["rms"], rel=0.05)


def test_the_heads_added_classes_change_no_loss_and_no_gradient():
    torch.manual_seed(0)
    head, x, targets = Head(8, 17), torch.randn(40, 8), torch.arange(40) % 17
    torch.nn.init.normal_(head.weight)
    found = []
    for device in ("cpu", "cuda"):
        inputs = [x.to(device).requires_grad_(), head.to(device).weight]
        losses = head(inputs[0], targets.to(device))
        found.append([each.cpu() for each in (losses, *torch.autograd.grad(losses.square().sum(), inputs))])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_a_flash_attention_3_that_cannot_be_imported_is_passed_over(tmp_path, monkeypatch, capsys, caplog):
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("only a Hopper GPU asks for it")
    (tmp_path / "flash_attn_interface.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "flash_attn_interface", raising=False)
    assert varlen.choose_kernel.__wrapped__(torch.device("cuda")) == "FlashAttention-2"
    assert "undefined symbol" in capsys.readouterr().err + caplog.text
