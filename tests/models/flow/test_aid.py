"""What the aid of filler models teaches, and that it leaves their network alone."""

import pytest
import torch

from tests.harness.ranks import TINY_FLOW
from tests.models.tiny import CLIPS, batch_of, tiny_model
from tts_ds.contract import Step

each_backbone = pytest.mark.parametrize("backbone", ["dit", "unett", "multirate"])


def filler(backbone, *keys):
    return tiny_model(TINY_FLOW, ("model.alignment=filler", f"model.backbone={backbone}", *keys))


def losses_of(model):
    batch = batch_of(model, CLIPS)
    return model.losses("generator", batch, Step(1, model.phases(10)[0], batch.draws(0)), {}).losses


@each_backbone
def test_the_network_is_the_same_with_it_and_validation_leaves_it_out(backbone):
    aided, unaided = filler(backbone), filler(backbone, "model.aid_updates=0")
    assert all(name.startswith("aid.") for name in unaided.load_state_dict(aided.state_dict(), strict=False)[1])
    assert torch.equal(losses_of(aided.train())["flow"].per_clip, losses_of(unaided.train())["flow"].per_clip)
    assert losses_of(aided.eval()).keys() == {"flow"}


@each_backbone
def test_a_clip_without_its_text_is_not_aided(backbone):
    for chance in (0, 1):
        losses = losses_of(filler(backbone, f"model.drop_text={chance}").train())
        for name in ("aid_attention", "aid_token"):
            assert (losses[name].per_clip > 0).tolist()[:4] == [not chance] * 4


def test_it_scores_the_attention_that_the_first_head_really_pays():
    model, seen = filler("dit").train(), {}
    attention = model.blocks()[model.backbone.tapped_layer].attention
    attention.value.register_forward_hook(lambda module, inputs, output: seen.update(values=output))
    attention.out.register_forward_pre_hook(lambda module, inputs: seen.update(attended=inputs[0]))
    model.aid.register_forward_pre_hook(lambda module, inputs: seen.update(tap=inputs[0], frames=inputs[2]))
    losses_of(model)
    frames, tap, width = int(seen["frames"].lengths[0]), seen["tap"], seen["tap"].query.shape[1]
    weights = (tap.query[:frames] @ tap.key[:frames].T / width**0.5).softmax(1)
    assert torch.allclose(weights @ seen["values"][:frames, :width], seen["attended"][:frames, :width], atol=1e-5)
