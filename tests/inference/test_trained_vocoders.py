"""A vocoder's run or bundle as another model's vocoder, and inside that model's bundle."""

import shutil

import numpy as np
import pytest
import torch

from tests.support.bundles import tiny_bundle
from tests.support.vocoders import write_vocos
from tts_ds import Synthesizer, UserError
from tts_ds.audio.mel import MelSettings
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.contract import ModelSetup
from tts_ds.inference.loading import open_model
from tts_ds.inference.vocoders import check_fits, load_vocoder
from tts_ds.models import build_model

MELS = MelSettings(8000, 13, 160, 512)


def speech(source, **options):
    return next(Synthesizer.load(source, **options).speak(["one two"]))


@pytest.mark.parametrize("kind", ["vocoder", "vocoder-gan", "published"])
def test_an_export_holds_its_vocoder_and_keeps_it_when_exported_again(tmp_path, kind):
    flow, vocoder = tiny_bundle(tmp_path / "flow"), tmp_path / "secret-place"
    write_vocos(vocoder, MELS) if kind == "published" else tiny_bundle(vocoder, kind)
    wanted = speech(flow, vocoder=vocoder)
    assert not np.array_equal(wanted, speech(flow))
    assert main(["export", str(flow), str(tmp_path / "a"), "--vocoder", str(vocoder)]) == 0
    shutil.rmtree(vocoder)
    assert main(["export", str(tmp_path / "a"), str(tmp_path / "b")]) == 0
    for bundle in (tmp_path / "a", tmp_path / "b"):
        assert np.array_equal(speech(bundle), wanted)
        assert not any(b"secret-place" in file.read_bytes() for file in bundle.rglob("*.*"))
        assert not any("discriminators" in name for name in open_model(bundle / "vocoder").shapes)


@pytest.mark.parametrize("lost", ["vocoder/model.safetensors", "vocoder/bundle.json"])
def test_a_bundle_that_has_lost_its_vocoder_does_not_fall_back(tmp_path, lost):
    flow, vocoder = tiny_bundle(tmp_path / "flow"), tiny_bundle(tmp_path / "v", "vocoder")
    assert main(["export", str(flow), str(tmp_path / "a"), "--vocoder", str(vocoder)]) == 0
    (tmp_path / "a" / lost).unlink()
    with pytest.raises(UserError, match="is damaged"):
        Synthesizer.load(tmp_path / "a")


def test_other_mels_and_other_models_are_refused(tmp_path, capsys):
    flow, other = tiny_bundle(tmp_path / "flow"), tiny_bundle(tmp_path / "v", "vocoder", ["audio.n_mels=20"])
    assert main(["export", str(flow), str(tmp_path / "a"), "--vocoder", str(other)]) == 2
    assert "audio.n_mels: 20 for the vocoder, 13 for the model" in capsys.readouterr().err
    assert not (tmp_path / "a").exists()
    with pytest.raises(UserError, match="other mels"):
        check_fits(str(other), MELS)
    with pytest.raises(UserError, match="not a vocoder"):
        load_vocoder(flow, MELS)


def test_a_vocoder_starts_from_published_weights_of_its_own_sizes(tmp_path):
    write_vocos(tmp_path / "v", MELS)
    keys = load_recipe("vocoder-base", [f"model.pretrained={tmp_path / 'v'}", "model.period_widths=4"]).model
    with pytest.raises(UserError, match=r"Add model\.width=16 model\.inner_width=32 model\.layers=2"):
        build_model(keys | {"layers": 1}, ModelSetup(3, MELS)).pretrained_weights([])
    model = build_model(keys | {"width": 16, "inner_width": 32, "layers": 2}, ModelSetup(3, MELS))
    assert not model.load_state_dict(model.pretrained_weights([]), strict=False).unexpected_keys
    mel = torch.randn(9, 13)
    torch.testing.assert_close(model.vocode(mel[None], None)[0], load_vocoder(tmp_path / "v", MELS)(mel))


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 48_000])
def test_the_mini_recipes_have_the_same_mels(rate):
    assert len({MelSettings.of(load_recipe(name).audio, rate) for name in ("flow-mini", "vocoder-mini")}) == 1
