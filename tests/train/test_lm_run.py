"""Runs of the lm family on a pretrained backbone and a codec of transformers, under ZeRO-3."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.codecs import write_backbone, write_mimi
from tests.harness.ranks import ROOT, train_all
from tests.support.runs import read_probes
from tts_ds.cli import main
from tts_ds.contract import SpeakOptions
from tts_ds.inference.loading import open_model
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.runs.checkpoint import Checkpoint

pytestmark = pytest.mark.slow
COMMON = str(ROOT / "tests" / "tiny-common.yaml")


@pytest.fixture(scope="module")
def folder(tone_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm")
    write_backbone(folder / "backbone")
    shutil.copytree(tone_shards, folder / "shards")
    assert main(["encode", str(folder / "shards"), "--codec", str(write_mimi(folder / "mimi"))]) == 0
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    data = [COMMON, f"data.path={folder}/shards"]
    new = [*data, "model.family=lm", f"model.backbone={folder}/backbone", "model.max_seconds_per_token=0.01"]
    watched = ["monitor.enabled=true", "eval.every=4", "train.micro_batch_seconds=1"]
    still = ["train.updates=1", "optimizer.learning_rate=1e-9"]
    runs = {f"zero{stage}": [*new, *watched, f"train.deepspeed=zero{stage}"] for stage in (0, 3)}
    runs |= {f"lora{stage}": [*new, "model.lora_rank=2", f"train.deepspeed=zero{stage}"] for stage in (0, 3)}
    runs["adapted"] = [*data, f"finetune.source={folder}/zero3", "model.lora_rank=2", *still]
    runs["folded"] = [*data, f"finetune.source={folder}/lora3", "model.lora_rank=0", *still]
    runs["ours"] = [*new, "model.keeps_tokenizer=false", "train.stop_at=2", "train.precision=bf16"]
    outcomes = train_all(3, runs, folder)
    (folder / "backbone").rename(folder / "gone")
    resumed = [COMMON, f"run.dir={folder}/ours", "monitor.enabled=true"]
    return outcomes | train_all(1, {"resumed": resumed}, folder)


def test_zero3_probes_validates_and_evaluates_block_by_block_as_a_whole_copy_does(runs):
    whole, streamed = runs["zero0"], runs["zero3"]
    assert "failed" not in whole.log + streamed.log
    for key in ("loss", "held_out_loss", "eval/mcd"):
        assert streamed.metrics[-1][key] == pytest.approx(whole.metrics[-1][key], rel=1e-3)
    first, second = (list(read_probes(each.folder.monitor))[-1].reading for each in (whole, streamed))
    assert second.gap.value == pytest.approx(first.gap.value, abs=1e-5)
    assert second.embedding.gradient == pytest.approx(first.embedding.gradient, rel=1e-3)
    assert 0 < second.embedding.drift < 0.05
    assert len(list(streamed.folder.samples.glob("*/*-real.wav"))) == 2


def test_adapters_train_and_the_backbone_stays_as_it_was_published(runs, folder):
    assert [line["loss"] for line in runs["lora3"].metrics] == pytest.approx(
        [line["loss"] for line in runs["lora0"].metrics], rel=1e-4
    )
    assert "stay random" not in runs["lora3"].log
    published, saved = load_file(folder / "gone/model.safetensors"), Checkpoint.find(folder / "lora3")
    name = "layers.1.mlp.up_proj"
    assert torch.equal(
        saved.read("weights", f"backbone.{name}.base_layer.weight"), published[f"model.{name}.weight"].flatten()
    )
    assert saved.read("weights", f"backbone.{name}.lora_B.default.weight").any()


@pytest.mark.parametrize(("source", "tuned"), [("zero3", "adapted"), ("lora3", "folded")])
def test_a_fine_tune_that_adds_or_drops_adapters_starts_as_its_source(runs, folder, source, tuned):
    assert runs[tuned].metrics
    codes = torch.zeros(3, 4, dtype=torch.int64)
    with torch.no_grad():
        before, after = (
            open_model(folder / name).model().decoder([(5, 6)], [0], [codes]).hidden for name in (source, tuned)
        )
    torch.testing.assert_close(after, before, rtol=1e-4, atol=1e-5)


def test_a_run_resumes_without_its_backbones_files(runs):
    assert [line["ranks"] for line in runs["resumed"].metrics] == [3, 3, 1, 1]
    assert "10 tokens in the vocabulary" in runs["resumed"].log
    assert "failed" not in runs["resumed"].log


def test_a_bundle_brings_its_codec_tells_no_path_and_clones(runs, folder, tone_shards, tmp_path, capsys):
    assert main(["export", str(folder / "zero3"), str(tmp_path / "first")]) == 0
    bundle = (tmp_path / "first").rename(tmp_path / "bundle")
    assert not any(str(folder).encode() in path.read_bytes() for path in bundle.rglob("*.*"))
    synthesizer = Synthesizer.load(bundle)
    prompt = synthesizer.prompt(tone_shards.parent / "corpus/wavs/0000.wav", "abcdef")
    # It has not learned to end, so `speak` would refuse its speech as cut short.
    (samples,) = synthesizer.waveforms([["abc"]], prompt, "", 0, SpeakOptions(guidance=1))
    assert len(samples) and synthesizer.sample_rate == 24_000
    manifest = json.loads((bundle / "bundle.json").read_text())
    for name in (str(folder / "mimi"), "antigravity:Codec"):
        manifest["setup"]["features"]["codes"]["extractor"] = name
        (bundle / "bundle.json").write_text(json.dumps(manifest))
        assert main(["synth", str(bundle), "--text", "abc", "--out", f"{tmp_path}/b.wav"]) == 2
        assert "cut short" not in capsys.readouterr().err


def test_audit_eval_report_and_doctor_know_the_family(runs, folder, capsys):
    def printed(*words):
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    run, shards = folder / "zero3", folder / "shards"
    assert printed("audit", run)["update"] == 4
    assert printed("eval", run, shards, "--held-out", "--asr", "none")["floor"]["mcd"] > 0
    assert main(["report", str(run)]) == 0
    assert "<audio" in (run / "report.html").read_text()
    capsys.readouterr()
    keys = [f"data.path={shards}", f"model.backbone={folder}/gone", "data.batch_seconds=10"]
    assert not printed("doctor", "lm-small", *keys, "--gpus", "2", "--gpu", "H100")["problems"]
