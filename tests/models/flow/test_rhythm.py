"""Drawn durations, prompts from another clip, the quality condition, and the solver's grid."""

import dataclasses

import pytest
import torch
from torch.testing import assert_close

from tests.models.tiny import CLIPS, batch_of, tiny_model
from tts_ds.batch import Draws
from tts_ds.contract import Request, SpeakOptions, Step, draws_of
from tts_ds.models.flow.config import FlowConfig
from tts_ds.models.flow.prompting import Prompting
from tts_ds.models.flow.rhythm import Rhythm
from tts_ds.models.flow.solver import solver_times
from tts_ds.nn.aligner import Aligned
from tts_ds.nn.tokens import Tokens

CPU = torch.device("cpu")


def spoken(model, seeds=(0,), **options):
    requests = [Request(tuple(range(1, 11)) * 3, seed=seed) for seed in seeds]
    return model.eval().speak_requests(requests, draws_of(requests, CPU), SpeakOptions(steps=1, **options))


def test_takes_differ_in_their_timing_except_at_temperature_0():
    model = tiny_model("flow-tiny")
    for temperature, timings in ((None, 3), (0, 1)):
        takes = spoken(model, range(3), temperature=temperature)
        assert len({tuple(take.token_times.tolist()) for take in takes}) == timings


def test_a_rhythm_variety_of_0_gives_one_timing_and_keeps_the_noise():
    first, second = spoken(tiny_model("flow-tiny", ["model.rhythm_variety=0"]), range(2))
    assert torch.equal(first.token_times, second.token_times) and not torch.equal(first.mel, second.mel)


@pytest.mark.parametrize("recipe", ["flow-tiny", "vits-tiny"])
def test_a_seed_does_not_make_every_text_fast_or_slow_alike(recipe):
    model = tiny_model(recipe).eval()
    lengths = []
    for last_token in (1, 2):
        requests = [Request((*range(1, 11), *range(1, 11), last_token), seed=seed) for seed in range(24)]
        takes = model.speak_requests(requests, draws_of(requests, CPU), SpeakOptions(steps=1, speed=0.25))
        lengths.append([float(take.token_times[-1]) for take in takes])
    assert abs(torch.corrcoef(torch.tensor(lengths))[0, 1]) < 0.6


def test_it_learns_the_mean_and_the_spread_of_durations_and_keeps_the_mean_at_any_variety():
    torch.manual_seed(0)
    rhythm = Rhythm(FlowConfig(rhythm_width=16, rhythm_layers=1), 2)
    tokens = Tokens.of_texts([[0, 1] * 10] * 16, CPU).with_edges()
    predicted, optimizer = torch.full((tokens.packing.rows,), 4.0), torch.optim.Adam(rhythm.parameters(), 1e-2)
    for update in range(150):
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - update / 150)
        # One token always lasts 3 frames, and the other 4, 8 or 12.
        found = torch.where(tokens.ids == 2, 4 * torch.randint(1, 4, predicted.shape), 3)
        aligned = Aligned(tokens, found, predicted, None, {})
        losses = rhythm.losses(aligned, torch.zeros(16, dtype=torch.int64), Draws(range(16), update, CPU))
        sum(loss.per_clip.sum() for loss in losses.values()).backward()
        optimizer.step()
        optimizer.zero_grad()
    for variety in (0, 0.5, 1):
        with torch.no_grad():
            drawn = rhythm.sample(tokens, predicted, predicted * 0, Draws(range(16), -1, CPU), variety)
        steady, varied = drawn[tokens.ids == 1], drawn[tokens.ids == 2]
        assert (steady.mean(), varied.mean()) == pytest.approx((3, 8), rel=0.08)
        assert varied.std() == pytest.approx(3.27 * variety, abs=0.9) and steady.std() < 0.5


def test_a_reference_and_its_words_stand_before_the_clip_whose_frames_are_all_hidden():
    model = tiny_model("flow-tiny", ["model.reference_prompts=1", "model.drop_prompt=0", "model.drop_text=0"])
    too_long = dataclasses.replace(CLIPS[3], reference=CLIPS[0].waveform)
    batch, mel = batch_of(model, [CLIPS[0], CLIPS[1], too_long]), model.setup.mel
    prompting = Prompting.drawn(model.config, batch, mel, draws := batch.draws(0))
    joined, task = prompting.applied_to(batch, mel), prompting.task(model.config, draws)
    assert prompting.prompt_frames.tolist() == [25, 0, 0]
    assert joined.clips[0].tokens == CLIPS[0].reference_tokens + CLIPS[0].tokens
    assert (task.first_hidden[0], task.hidden_frames[0]) == (25, batch.frame_lengths[0])
    assert_close(joined.mel[0, 28:-3], batch.mel[0, 3:-3], rtol=0, atol=1e-3)
    units = model.units(batch, Step(1, model.phases(1)[0], draws))
    assert (units["frames"], units["tokens"]) == (joined.frame_lengths.sum(), joined.token_lengths.sum())


def test_a_quality_is_its_rank_in_the_corpus_and_changes_the_speech():
    model = tiny_model("flow-tiny", quality_scale=(1, 2, 4))
    assert model.read(batch_of(model))[1].quality.tolist() == [-1, 0, 0.5, 0.75, 1]
    unasked, worst, best = (spoken(model, quality=quality)[0].mel for quality in (None, 0, 1))
    assert not (torch.equal(unasked, worst) or torch.equal(unasked, best) or torch.equal(worst, best))


def test_the_pruned_grid_of_seven_steps_is_the_published_one():
    times = solver_times(FlowConfig(time_grid="pruned", sway=0), 7)
    assert [32 * time for time in times] == pytest.approx([0, 2, 4, 6, 8, 16, 24, 32])
