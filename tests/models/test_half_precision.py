"""bf16 outside training, in every family."""

import pytest
import torch

from tests.harness.ranks import ROOT
from tests.models.tiny import SPEAKING, batch_of, tiny_model
from tts_ds.batch import Draws
from tts_ds.contract import SpeakOptions
from tts_ds.errors import UserError
from tts_ds.nn.precision import in_precision

TEXTS = [(1, 2, 3, 4), (5, 6)]
# They make samples, which bf16 would make noisy.
IN_FP32 = {"vits", "styletts2"}


def model_of(family):
    return tiny_model(ROOT / "tests" / f"tiny-{family}.yaml").eval()


def speak(model, **options):
    return model.speak(TEXTS, None, Draws([0, 1], 0, torch.device("cpu")), SpeakOptions(**options))


@pytest.mark.parametrize("family", SPEAKING)
@torch.no_grad()
def test_probes_and_speech_stay_close_and_durations_equal(family):
    full, half = model_of(family), in_precision(model_of(family), "bf16")
    assert any(weight.dtype == torch.bfloat16 for weight in half.parameters()) == (family not in IN_FP32)
    assert half.text_embedding().weight.dtype == torch.float32
    batch = batch_of(full)
    fits = [model.text_fit(batch, batch.draws(0), 0.9) for model in (half, full)]
    torch.testing.assert_close(*fits, rtol=0.01, atol=0)
    if aligned := full.align(batch):
        assert torch.equal(half.align(batch).durations, aligned.durations)
    for found, wanted in zip(speak(half), speak(full), strict=True):
        if family in ("flow", "gradtts"):
            assert (found.mel - wanted.mel).norm() < 0.01 * wanted.mel.norm()
        else:
            assert (found.waveform if found.target is None else found.target).isfinite().all()


def test_guidance_is_one_batch():
    model, calls = model_of("flow"), []
    model.backbone.register_forward_hook(lambda *_: calls.append(None))
    guided, unguided = (speak(model, steps=3, guidance=guidance)[0].mel for guidance in (2, 0))
    assert len(calls) == 6 and not torch.allclose(guided, unguided)


def test_an_unknown_precision_is_refused():
    with pytest.raises(UserError, match="auto, fp32, bf16"):
        in_precision(model_of("flow"), "fp8")
