import json
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

from tests.harness.ranks import TINY_FLOW
from tests.models.tiny import CLIPS, RATE, batch_of, tiny_model
from tts_ds.config.load import load_recipe
from tts_ds.contract import Speech
from tts_ds.distributed.launcher import GIVE_UP
from tts_ds.distributed.world import World
from tts_ds.monitor import plots, sample_folder
from tts_ds.runs.folder import RunFolder
from tts_ds.train.callbacks.monitor import text_samples
from tts_ds.train.callbacks.monitor.text_samples import TextSamples

TEXTS = [replace(clip, text=f"текст {clip.key}", source=f"a/{clip.key}.wav") for clip in CLIPS]


@pytest.fixture
def model():
    return tiny_model(TINY_FLOW).eval()


class Job:
    """The samples of a run on one rank, with a model that is given and not trained."""

    def __init__(self, folder, model, clips=TEXTS, keys=()):
        self.run = RunFolder(folder)
        self.world = World(0, 1, torch.device("cpu"), "gloo", torch.distributed.HashStore())
        chosen, collate = SimpleNamespace(middling=lambda _: clips), partial(batch_of, model)
        self._samples = TextSamples(load_recipe(TINY_FLOW, keys), self.world, self.run, chosen, collate, None)
        copy = SimpleNamespace(streams=False)
        self._module = SimpleNamespace(copy=copy, plain_model=lambda *_, **__: nullcontext(model))

    def speak(self, update=50, is_last=False, is_suspect=False):
        return self._samples.speak(self._module, update, is_last, is_suspect)


def write(folder, model, update=50, clips=TEXTS):
    job = Job(folder, model, clips)
    job.speak(update)
    return sample_folder.read(job.run, update)


def test_each_clip_gets_its_files_and_the_global_generator_is_left_alone(tmp_path, model):
    state = torch.get_rng_state()
    first = write(tmp_path, model)[0]
    assert torch.equal(state, torch.get_rng_state())
    folder = tmp_path / "samples" / "update-00000050"
    endings = (".wav", "-mel.png", "-alignment.png", "-real.wav", "-real-mel.png")
    assert {path.name for path in folder.iterdir()} == {"samples.json", *(f"{n}{e}" for n in range(5) for e in endings)}
    listing = json.loads((folder / "samples.json").read_text())
    assert (listing["version"], listing["clips"][1]) == (
        1,
        {"text": "текст 1", "source": "a/1.wav", "group": "language en"},
    )
    real, rate = soundfile.read(first.file("-real.wav"))
    assert rate == RATE
    assert np.allclose(real, CLIPS[0].waveform.clip(-1, 1), atol=1e-3)
    assert soundfile.read(first.file(".wav"))[0].any()
    assert write(tmp_path, model, update=100)[0].file(".wav").read_bytes() == first.file(".wav").read_bytes()


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path, model):
    write(tmp_path, model)
    (only,) = write(tmp_path, model, clips=TEXTS[:1])
    model.speak = lambda *_: 1 / 0
    assert Job(tmp_path, model).speak() is None
    assert list((tmp_path / "samples").iterdir()) == [only.folder]
    assert len(list(only.folder.iterdir())) == 6


def slow_job(folder, model, monkeypatch, waveform):
    """Return a job whose samples take 50 s on the clock that is returned with it."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(text_samples, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def speak(*_):
        clock.now += 50
        return [Speech(waveform=waveform)]

    model.speak = speak
    return Job(folder, model, TEXTS[:1]), clock


def test_slow_samples_wait_for_their_share_of_the_time_except_at_the_end(tmp_path, model, monkeypatch):
    job, clock = slow_job(tmp_path, model, monkeypatch, torch.tensor(TEXTS[0].waveform))
    spoken = []
    for update, clock.now in enumerate([0, 100, 2900, 3100, 7900, 8100, 8200]):
        if job.speak(update, is_suspect=True):
            spoken.append(update)
    # 20 s, and a hundredth of the time.
    assert spoken == [0, 3, 5]
    assert job.speak(7, is_last=True)
    assert len(list(job.run.samples.iterdir())) == 4


def test_faded_speech_is_heard_again_while_it_counts_against_the_run(tmp_path, model, monkeypatch):
    job, _ = slow_job(tmp_path, model, monkeypatch, torch.zeros(4000))
    assert job.speak(1).level < -24
    assert job.speak(2, is_suspect=True).level < -24
    assert job.speak(3) is None


def test_a_model_that_never_stops_speaking_costs_only_its_samples(tmp_path, model, capsys):
    model.speak = lambda *_: time.sleep(100)
    job = Job(tmp_path, model, keys=["cluster.stall_seconds=1", "data.retry_seconds=0.1"])
    assert job.speak() is None
    assert "took over 0.5 s, which is half of cluster.stall_seconds" in capsys.readouterr().err
    assert not list(job.run.samples.iterdir())


def test_the_watchdog_hears_of_each_language_and_a_signal_cuts_in(tmp_path, model):
    model.setup = replace(model.setup, languages=("de", "en", "fr"))
    clips = [replace(clip, language=tag) for clip, tag in zip(TEXTS, model.setup.languages, strict=False)]
    job, ticks = Job(tmp_path, model, clips), []

    def speak(*_):
        ticks.append(job.world.heartbeat.ticks)
        if len(ticks) == 2:
            GIVE_UP.set()
        return [Speech(waveform=torch.zeros(4000))]

    model.speak, model.align = speak, lambda batch, align=model.align: align(batch_of(model, TEXTS[: len(batch)]))
    try:
        assert job.speak() is None
    finally:
        GIVE_UP.clear()
    assert len(ticks) == 2 and ticks[0] < ticks[1]


def test_absurd_durations_are_never_run_through_the_decoder(tmp_path, model):
    torch.nn.init.constant_(model.timing.log_duration.bias, 50)
    rows = []
    model.backbone.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    (sample,) = write(tmp_path, model, clips=TEXTS[:1])
    # Guidance puts each frame into the batch twice.
    assert 0 < max(rows) / 2 <= 4 * model.setup.mel.frames(4000) + 1
    assert soundfile.info(sample.file(".wav")).frames <= 4.2 * 4000


@pytest.mark.parametrize("part", ["timing", "backbone"])
def test_weights_that_are_not_finite_give_silence(tmp_path, model, part):
    for parameter in getattr(model, part).parameters():
        torch.nn.init.constant_(parameter, float("nan"))
    (sample,) = write(tmp_path, model, clips=TEXTS[:1])
    assert np.abs(soundfile.read(sample.file(".wav"))[0]).max() < 1e-3
    assert Image.open(sample.file("-alignment.png")).size == plots.SIZE


@pytest.mark.parametrize(("length", "kept"), [(0, 0), (900, 900), (10**6, 4 * 26 * 160)])
def test_a_familys_own_waveform_is_kept(tmp_path, model, length, kept):
    model.speak = lambda *_: [Speech(waveform=torch.full((length,), 0.25))]
    (sample,) = write(tmp_path, model, clips=TEXTS[:1])
    assert soundfile.read(sample.file(".wav"))[0].tolist() == pytest.approx([0.25] * kept, abs=1e-3)


def test_low_bins_and_first_tokens_are_at_the_bottom():
    mel = np.array([[0.0, -20.0], [-20.0, -20.0]])
    lightness = np.array(plots.spectrogram(mel, loudest=0).convert("L"))
    assert lightness[150, 150] > 200 > 20 > max(lightness[50, 150], lightness[150, 450])
    picture = np.array(plots.alignment(np.zeros((2, 4)), np.array([1, 3])))
    on_path = picture[..., 0] == 255
    assert on_path[150, 75] and on_path[50, 300]
    assert not on_path[150, 300] and not on_path[50, 75]
