import dataclasses

import pytest
import torch
from torch.testing import assert_close

from tests.models.tiny import CLIPS, batch_of, clip_losses, outputs, tiny_model
from tts_ds.batch import Draws
from tts_ds.contract import Prompt, SpeakOptions
from tts_ds.errors import UserError
from tts_ds.models.flow.config import FlowConfig
from tts_ds.models.flow.infilling import Infilling
from tts_ds.nn.packing import Packing

CPU = torch.device("cpu")
TEXT = tuple(range(10)) * 2
each_alignment = pytest.mark.parametrize("alignment", ["monotonic", "filler", "stretch"])


def flow(alignment, *overrides):
    return tiny_model("flow-tiny", [f"model.alignment={alignment}", *overrides])


def spoken(model, prompt=None, **options):
    return model.speak([TEXT], prompt, Draws([0], 0, CPU), SpeakOptions(**{"steps": 1, **options}))[0].mel


def prompt_of(model, clip):
    batch = batch_of(model, [clip])
    return Prompt(batch.mel[0], batch.waveform[0], clip.tokens)


def test_tasks_are_drawn_at_the_stated_rates():
    lengths = torch.arange(4000) % 200 + 1
    task = Infilling.drawn(FlowConfig(), lengths, Draws(range(4000), 0, CPU))
    frames = Packing(lengths, CPU)
    assert torch.equal(frames.sum(task.is_hidden(frames)).long(), task.hidden_frames)
    assert (task.hidden_frames >= 0.7 * lengths).all()
    assert task.text_dropped.float().mean() == pytest.approx(0.2, abs=0.03)
    assert (task.hidden_frames == lengths)[task.text_dropped].all()
    assert (task.hidden_frames == lengths)[lengths > 100].float().mean() == pytest.approx(0.45, abs=0.04)


@each_alignment
def test_at_pure_noise_the_backbone_sees_nothing_of_the_hidden_frames(alignment):
    model = flow(alignment)
    batch = batch_of(model, CLIPS[:1])
    mel, script, _ = model.read(batch)
    task = Infilling(torch.tensor([5]), torch.tensor([15]), torch.tensor([False]), torch.zeros(1))
    velocities = []
    model.backbone.register_forward_hook(lambda module, inputs, output: velocities.append(output))
    is_hidden = task.is_hidden(script.frames)[:, None]
    for change in (0, is_hidden, ~is_hidden):
        model.flow_error(mel + change, script, task, batch.draws(0))
    assert torch.equal(velocities[0], velocities[1])
    assert not torch.allclose(velocities[0][5:20], velocities[2][5:20])


@each_alignment
def test_a_dropped_text_has_no_effect(alignment):
    model = flow(alignment, "model.drop_text=1")
    batch = batch_of(model)
    other = batch.with_texts([("", (3,) * len(clip.tokens)) for clip in CLIPS])
    assert torch.equal(clip_losses(model, batch)["generator", "flow"], clip_losses(model, other)["generator", "flow"])


def test_the_prior_fades_out():
    model = flow("monotonic", "model.prior_updates=10")
    batch = batch_of(model)
    first, tenth = (clip_losses(model, batch, update=update)["generator", "alignment"] for update in (1, 10))
    assert torch.equal(tenth, model.read(batch, prior=0)[2].losses["alignment"].per_clip)
    assert first.sum() > tenth.sum()


@each_alignment
def test_speed_scales_the_length(alignment):
    model = flow(alignment)
    assert len(spoken(model, speed=0.5)) == pytest.approx(2 * len(spoken(model)), abs=1)


@each_alignment
def test_the_prompts_sound_and_the_guidance_change_the_speech(alignment):
    model = flow(alignment)
    prompt = prompt_of(model, CLIPS[0])
    louder = dataclasses.replace(prompt, mel=prompt.mel + 1)
    assert not torch.allclose(spoken(model, prompt), spoken(model, louder), atol=1e-3)
    assert not torch.allclose(spoken(model, guidance=0), spoken(model, guidance=1), atol=1e-3)
    assert_close(spoken(model), spoken(model, guidance=model.config.guidance))


@each_alignment
def test_a_slower_prompt_gives_slower_speech(alignment):
    model = flow(alignment)
    prompt = prompt_of(model, CLIPS[0])
    slower = dataclasses.replace(prompt, mel=prompt.mel.repeat_interleave(2, dim=0))
    assert len(spoken(model, slower)) > 1.3 * len(spoken(model, prompt))


@each_alignment
def test_a_prompt_with_more_tokens_than_frames_is_spoken_from(alignment):
    model = flow(alignment)
    assert spoken(model, prompt_of(model, CLIPS[-1])).isfinite().all()


@pytest.mark.parametrize("alignment", ["filler", "stretch"])
def test_without_a_predictor_the_pace_is_the_corpus_or_the_prompts(alignment):
    model = flow(alignment)
    batch = batch_of(model, CLIPS[1:3])
    for _ in range(200):
        model.advance({"frames_and_tokens": torch.tensor([37.0, 5.0])})
    assert outputs(model, batch)["generator"].sums["frames_and_tokens"].tolist() == [37, 5]
    assert len(spoken(model)) == round(len(TEXT) * 37 / 5)
    assert len(spoken(model, prompt_of(model, CLIPS[0]))) == round(len(TEXT) * 26 / 7)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.heads=3"], "model.width is 128. Set it to a multiple of 6"),
        (["model.position_groups=5"], "model.position_groups"),
        (["model.position_kernel=4"], "odd"),
        (["model.text_width=7"], "model.text_width is 7"),
        (["model.backbone=unett", "model.layers=3"], "model.layers is 3"),
    ],
)
def test_shapes_that_cannot_work_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        tiny_model("flow-tiny", overrides)


@each_alignment
def test_a_tag_acts_unless_it_is_dropped(alignment):
    def losses_in(language, *keys):
        model = tiny_model("flow-tiny", [f"model.alignment={alignment}", *keys], languages=("de", "en"))
        clips = [dataclasses.replace(CLIPS[0], language=language, key=key) for key in range(40)]
        return clip_losses(model, batch_of(model, clips))["generator", "flow"]

    kept = ("model.drop_text=0", "model.drop_language=0")
    assert (losses_in("de", *kept) != losses_in("en", *kept)).all()
    halved = ("model.drop_text=0", "model.drop_language=0.5")
    is_dropped = losses_in("de", *halved) == losses_in("", *halved)
    assert 10 < is_dropped.sum() < 30
    assert losses_in("de", "model.drop_text=1").equal(losses_in("en", "model.drop_text=1"))


def test_more_of_training_is_at_high_noise_with_a_time_shift():
    lengths, draws = torch.full((4000,), 10), Draws(range(4000), 0, CPU)
    for shift, median in ((1, 0.5), (3, 0.25)):
        time = Infilling.drawn(FlowConfig(time_shift=shift), lengths, draws).time
        assert float(time.median()) == pytest.approx(median, abs=0.03)
