import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

from tests.models.tiny import CLIPS, RATE, batch_of, tiny_model
from tests.ranks import TINY_FLOW
from tts_ds.contract import Speech
from tts_ds.monitor import plots, sample_folder, samples
from tts_ds.runs.folder import RunFolder

TEXTS = [replace(clip, text=f"текст {clip.key}", source=f"a/{clip.key}.wav") for clip in CLIPS]


@pytest.fixture
def model():
    return tiny_model(TINY_FLOW).eval()


def write(folder, model, update=50, clips=TEXTS):
    run, batch = RunFolder(folder), batch_of(model, clips)
    with torch.no_grad():
        samples.write(run, update, model, batch, model.align(batch))
    return sample_folder.read(run, update)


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
    with pytest.raises(ZeroDivisionError):
        write(tmp_path, model)
    assert list((tmp_path / "samples").iterdir()) == [only.folder]
    assert len(list(only.folder.iterdir())) == 6


def test_absurd_durations_are_never_run_through_the_decoder(tmp_path, model):
    torch.nn.init.constant_(model.timing.log_duration.bias, 50)
    rows = []
    model.backbone.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    (sample,) = write(tmp_path, model, clips=TEXTS[:1])
    assert 0 < max(rows) <= 4 * model.setup.mel.frames(4000) + 1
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
