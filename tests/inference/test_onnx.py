"""ONNX exports, in onnxruntime and in the real Piper and sherpa-onnx."""

import json
import unicodedata

import numpy as np
import onnxruntime
import pytest
import torch

from tests.support.bundles import LETTERS, phoneme_tokenizer, tiny_bundle, write_voices
from tts_ds import Synthesizer
from tts_ds.cli import main
from tts_ds.config.schema import TextConfig
from tts_ds.inference.onnx_export.symbols import Symbols
from tts_ds.text.tokenizer import Tokenizer


def exported(folder, name, keys=(), vocoder=None, voices=False, tokenizer=LETTERS):
    """Return the graph's path, and a synthesizer of the same model."""
    flags = ["--vocoder", str(tiny_bundle(folder / "vocoder", vocoder))] if vocoder else []
    flags += ["--voices", str(write_voices(folder / "voices"))] if voices else []
    assert (
        main(["export", str(tiny_bundle(folder / "model", name, keys, tokenizer)), str(folder / "bundle"), *flags]) == 0
    )
    assert main(["export", str(folder / "bundle"), str(folder / "my voice"), "--format", "onnx"]) == 0
    return folder / "my voice/my-voice.onnx", Synthesizer.load(folder / "bundle", precision="fp32")


@pytest.mark.parametrize(
    ("name", "keys", "voices"),
    [
        pytest.param("distill", ("model.voice_width=4",), True, marks=pytest.mark.slow),
        pytest.param("vits", (), False, marks=pytest.mark.slow),
        pytest.param("flow", ("model.backbone=multirate", "model.durations=mean"), True, marks=pytest.mark.slow),
    ],
)
def test_without_noise_the_graph_gives_the_models_own_samples(tmp_path, name, keys, voices):
    path, synthesizer = exported(tmp_path, name, keys, None if name == "vits" else "vocoder-gan", voices)
    session, ids_of = onnxruntime.InferenceSession(path), json.loads(path.with_suffix(".onnx.json").read_text())
    for text, speed in (("Café, one two three four five.", 1), ("a", 0.5)):
        symbols = ["^", "_", *"_".join(unicodedata.normalize("NFD", text)), "_", "$"]
        ids = np.array([[ids_of["phoneme_id_map"][symbol][0] for symbol in symbols]])
        inputs = {"input": ids, "input_lengths": [ids.shape[1]], "scales": np.array([0, 1 / speed, 0], np.float32)}
        (found,) = session.run(None, inputs | ({"sid": [1]} if name == "vits" else {}))
        (wanted,) = synthesizer.speak([text], temperature=0, speed=speed, speaker="bo" if name == "vits" else None)
        np.testing.assert_allclose(found[0, 0], wanted, atol=2e-3 * np.abs(wanted).max())


@pytest.mark.slow
def test_piper_and_sherpa_give_our_ids_and_speak(tmp_path):
    piper, sherpa = pytest.importorskip("piper"), pytest.importorskip("sherpa_onnx")
    path, synthesizer = exported(tmp_path, "flow", vocoder="vocoder", tokenizer=phoneme_tokenizer())
    text, voice = "Well, the judge said nothing at all!", piper.PiperVoice.load(path)
    (phonemes,) = voice.phonemize(text)
    tokens = Symbols(synthesizer.tokenizer)(torch.tensor(voice.phonemes_to_ids(phonemes)))
    assert tuple(tokens.tolist()) == synthesizer.tokenizer.encode(text)

    (wanted,) = synthesizer.speak([text], temperature=0)
    (chunk,) = voice.synthesize(text, piper.SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False))
    vits = sherpa.OfflineTtsVitsModelConfig(
        str(path), tokens=str(path.with_name("tokens.txt")), noise_scale=0, noise_scale_w=0
    )
    tts, config = (
        sherpa.OfflineTts(sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(vits=vits))),
        sherpa.GenerationConfig(),
    )
    config.phoneme_codepoints, config.silence_scale = [list(map(ord, phonemes))], 1
    for found in (chunk.audio_float_array, np.array(tts.generate(text, config).samples)):
        # The vocoder's noise is the runtime's own.
        assert len(found) == len(wanted) and found.std() == pytest.approx(wanted.std(), rel=0.2)
    assert "Normalisation is the runtime's" in path.with_name("README.md").read_text()


@pytest.mark.parametrize(
    ("name", "keys", "kind", "cause"),
    [
        ("gradtts", (), "char", "only flow, distill and vits"),
        ("flow", (), "char", "Its vocoder is griffin-lim"),
        ("flow", ("model.alignment=filler",), "char", "Only monotonic"),
        ("vits", (), "bpe", "text.kind=char"),
    ],
)
def test_a_model_that_cannot_be_exported_is_refused_before_anything_is_written(
    tmp_path, capsys, name, keys, kind, cause
):
    tokenizer = Tokenizer.train(TextConfig(kind=kind, vocabulary_size=9), {"a": 9, "b": 9}, ["abab ab"] * 9)
    model = tiny_bundle(tmp_path / "model", name, keys, tokenizer)
    assert main(["export", str(model), str(tmp_path / "out"), "--format", "onnx"]) == 2
    assert cause in capsys.readouterr().err and list(tmp_path.iterdir()) == [model]
