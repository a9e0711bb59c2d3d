"""What users add from outside the package: callbacks, models with no text, frozen parts and other inputs."""

import io
import json
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from tests.data.prepare.test_tars import sound, write_tar
from tests.evaluation.models import write_wavlm
from tests.harness.ranks import ROOT, TOY, train_all
from tts_ds import Synthesizer
from tts_ds.cli import main
from tts_ds.contract import Loss, Output, TrainableModel
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.errors import UserError
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.train.callbacks import Callback, Logger

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"
PLAIN = [str(EXAMPLES / "plain.yaml"), "data.batch_seconds=4", "data.group_seconds=2", "model.width=8"]
SPIKES = ["callbacks.spikes.class=spike_callback:SpikeCounter", "callbacks.spikes.factor=0.01"]
LENIENT = ["data.max_damaged_share=1", "train.held_out_every=0", "train.updates=2", "data.batch_seconds=20"]
HERE = "tests.train.test_extending"


class StopsOnRankOne(Callback):
    def on_update_end(self, result):
        result.metrics |= {"tensor": torch.tensor(0.5), "numpy": np.float32(2)}
        if self.trainer.world.rank == 1 and self.trainer.update == 2:
            self.trainer.stop_reason = "Rank 1 has had enough."


class ProtectsOnRankOne(Callback):
    def on_update_end(self, result):
        if self.trainer.world.rank == 1 and self.trainer.update == 1:
            self.trainer.request_save()
            self.trainer.protect(1)
            self.trainer.request_stop("Protected.")


class StoppingLogger(Logger):
    def log(self, result):
        if self.trainer.update == 2:
            self.trainer.stop_reason = "Seen enough."


class BrokenLogger(Logger):
    def log(self, result):
        raise ValueError(f"saw {result.metrics['spikes']} spikes")


@dataclass(frozen=True)
class NoKeys:
    pass


class OnCodes(TrainableModel):
    """Reports what its batches hold."""

    Config = NoKeys
    inputs = frozenset({"features/codes", "language"})

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.codes, self.languages = nn.Embedding(8, 1), nn.Embedding(len(setup.languages) + 1, 1)

    def losses(self, part, batch, step, handover):
        codes, lengths = batch.features["codes"]
        # The corpus gives each clip its language's number as every code.
        assert all(
            row[:n].eq(each).all() and n > 2 for row, n, each in zip(codes, lengths, batch.languages, strict=True)
        )
        assert not any(hasattr(batch, name) for name in ("waveform", "mel", "tokens", "speakers"))
        assert not any(len(clip.waveform) or clip.tokens for clip in batch.clips)
        guess = self.codes(codes[:, 0, 0]) + self.languages(batch.languages)
        return Output({"guess": Loss(guess.float().square().sum(1), "clips")})


def shards_with_codes(folder, every=1):
    folder.mkdir(exist_ok=True)
    members = []
    for number in range(8):
        np.save(codes := io.BytesIO(), np.full((3 + number, 2), 1 + number % 2, np.int16))
        fields = json.dumps({"text": "a" + " b" * (1 + number % 4), "language": ["German", "fr"][number % 2]}).encode()
        members += [(f"{number}.flac", sound(number)), (f"{number}.json", fields)]
        if number % every == 0:
            members.append((f"{number}.codes.npy", codes.getvalue()))
    prepare(write_tar(folder / "codes.tar", members), folder / "coded", PrepareOptions(held_out=2, workers=1))
    return folder / "coded"


@pytest.fixture(scope="module")
def runs(tone_shards, tmp_path_factory):
    pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("extending")
    toy, plain = [TOY, f"data.path={tone_shards}"], [*PLAIN, f"data.path={tone_shards}"]
    autoencoder = [*plain, "model.family=mel_autoencoder:MelAutoencoder", "train.updates=80", "train.precision=fp32"]
    teacher = write_wavlm(folder / "teacher")
    distilled = [*plain, "model.family=distilled_family:Distilled", f"model.teacher={teacher}", "train.updates=4"]
    distilled += ["model.teacher_width=16", "train.precision=bf16", "train.deepspeed=zero3", "monitor.samples=0"]
    on_codes = [TOY, f"model.family={HERE}:OnCodes", "train.deepspeed=zero3", "data.workers=1"]
    runs = {
        "half": [*toy, *SPIKES, "train.stop_at=3"],
        "resumed": [*toy, f"run.dir={folder}/half", "callbacks.spikes.most_spikes=4"],
        "one rank stops": [*toy, f"callbacks.stop.class={HERE}:StopsOnRankOne"],
        "protects": [*toy, f"callbacks.keep.class={HERE}:ProtectsOnRankOne", "checkpoint.keep=2"],
        "protects again": [*toy, f"run.dir={folder}/protects", "callbacks.keep.class=", "checkpoint.every=1"],
        "logger stops": [*toy, f"callbacks.stop.class={HERE}:StoppingLogger"],
        "broken logger": [*toy, f"callbacks.a.class={HERE}:BrokenLogger", *SPIKES],
        "wrong key": [*toy, *SPIKES, "callbacks.spikes.factr=2"],
        "wrong class": [*toy, "callbacks.mine.class=os:getcwd"],
        "no ema": [*toy, "train.ema_decay=0", "train.stop_at=2", "monitor.enabled=true", "monitor.samples=0"],
        "ema again": [*toy, f"run.dir={folder}/no ema", "train.ema_decay=0.9", "train.stop_at=3"],
        "autoencoder": autoencoder,
        "tuned autoencoder": [*autoencoder, f"finetune.source={folder}/autoencoder", "train.updates=1"],
        "evaluated autoencoder": [*autoencoder, "eval.every=5"],
        "distilled": [*distilled, "train.stop_at=2"],
        "distilled on": [*distilled, f"run.dir={folder}/distilled"],
        "on codes": [*on_codes, f"data.path={shards_with_codes(folder)}"],
        "few codes": [*on_codes, f"data.path={shards_with_codes(folder / 'few', every=3)}", *LENIENT],
        "no codes": [*on_codes, f"data.path={tone_shards}"],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(EXAMPLES), prepend=":")
        patch.syspath_prepend(EXAMPLES)
        yield train_all(2, runs, folder)


def test_each_example_is_short():
    assert all(len(path.read_text().splitlines()) < 80 for path in EXAMPLES.glob("*.py"))


def test_a_callback_takes_keys_adds_a_metric_keeps_its_state_and_stops_the_run(runs):
    assert [line["spikes"] for line in runs["resumed"].metrics] == [0, 1, 2, 3, 4]
    assert "4 spikes" in runs["resumed"].log
    assert Checkpoint.find(runs["resumed"].folder.path).update == 5


def test_a_checkpoint_that_one_rank_protects_outlasts_a_resume(runs):
    folder = runs["protects again"].folder
    assert "Protected." in runs["protects"].log
    assert [folder.update_of(path) for path in folder.saved()] == [1, 5, 6]


@pytest.mark.parametrize("name", ["one rank stops", "logger stops"])
def test_a_stop_on_one_rank_stops_all(runs, name):
    assert Checkpoint.find(runs[name].folder.path).update == len(runs[name].metrics) == 2


def test_a_metric_may_be_a_tensor(runs):
    assert runs["one rank stops"].metrics[0].items() >= {"tensor": 0.5, "numpy": 2.0}.items()


def test_a_logger_sees_every_callbacks_metrics_and_its_failure_is_one_warning(runs):
    assert len(runs["broken logger"].metrics) == 6
    assert runs["broken logger"].log.count("ValueError: saw") == runs["broken logger"].log.count("saw 0 spikes") == 1


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("wrong key", "callbacks.spikes.factor?"),
        ("wrong class", "callbacks.mine.class"),
        ("evaluated autoencoder", "does not speak"),
        ("no codes", "KEY.codes.npy"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(runs, name, words):
    assert runs[name].status == 2 and words in runs[name].error
    assert not runs[name].folder.path.exists()


def test_without_an_ema_none_is_saved_and_the_weights_serve(runs):
    off, on = (Checkpoint(runs["no ema"].folder.checkpoint(update)) for update in (2, 3))
    assert b"ema/" not in (off.path / "rank-00000.safetensors").read_bytes()
    assert off.read("ema", "encoder.weight").equal(off.read("weights", "encoder.weight"))
    wanted = off.read("weights", "encoder.weight").lerp(on.read("weights", "encoder.weight"), 1 - 3 / 12)
    torch.testing.assert_close(on.read("ema", "encoder.weight"), wanted)


def test_a_model_with_no_text_learns_is_validated_and_fine_tuned_but_never_probed(runs, tmp_path, capsys):
    run = runs["autoencoder"]
    assert run.metrics[-1]["held_out_loss"] < 0.8 * run.metrics[0]["loss"]
    assert runs["tuned autoencoder"].metrics[0]["loss"] < 0.8 * run.metrics[0]["loss"]
    assert not run.folder.monitor.exists()
    assert main(["export", str(run.folder.path), str(tmp_path / "bundle")]) == 0
    assert main(["synth", str(tmp_path / "bundle"), "--text=a", f"--out={tmp_path}/a.wav"]) == 2
    assert main(["audit", str(run.folder.path)]) == 2
    said = capsys.readouterr().err
    assert "does not speak" in said and "reads no text" in said


def test_a_frozen_part_stays_out_of_a_bf16_zero3_run_and_must_not_change(runs):
    run = runs["distilled on"]
    assert [(line["zero_stage"], line["loss/distillation"] > 0) for line in run.metrics] == [(3, True)] * 4
    saved = Checkpoint.find(run.folder.path)
    assert "head.weight" in saved.state["parameters"]
    assert not any(name.startswith("teacher") for name in saved.state["parameters"])
    synthesizer = Synthesizer.load(run.folder.path)
    assert len(next(synthesizer.speak(["abc"])))
    # The run stored this hash, and `module` compares it with that of the files.
    assert synthesizer.model.teacher.digest
    assert {weight.dtype for weight in synthesizer.model.teacher.module().parameters()} == {torch.float32}
    synthesizer.model.teacher.digest = "of other weights"
    with pytest.raises(UserError, match="other weights"):
        synthesizer.model.fetch()


def test_a_batch_carries_stored_features_and_languages_and_nothing_else(runs):
    run = runs["on codes"]
    assert Checkpoint.find(run.folder.path).setup["languages"] == ["de", "fr"]
    assert len(run.metrics) == 6 and all(math.isfinite(line["loss"]) for line in run.metrics)


def test_clips_that_lack_their_features_are_only_damage(runs):
    assert len(runs["few codes"].metrics) == 2 and "codes.npy" in runs["few codes"].log
