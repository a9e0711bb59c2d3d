"""Mixes of sources with unlike losses, through the real sampler and callbacks. Only the losses are made up."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.indexes import write_index
from tts_ds.config.schema import DataConfig, SourceConfig, TrainConfig
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.data.sampling.sources import open_sources
from tts_ds.report.status import describe, read_status
from tts_ds.report.training_charts import training_charts
from tts_ds.runs.folder import FORMAT_VERSION, RunFolder
from tts_ds.train.callbacks.base import UpdateResult
from tts_ds.train.callbacks.mix import MixMeter
from tts_ds.train.callbacks.stability import SpikeGuard
from tts_ds.train.metrics.stream_losses import StreamLoss


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    return [write_index(folder / str(seed), [1500], seed, seconds=(2, 6)) for seed in range(4)]


def sampler_of(indexes, shares, groups):
    sources = {f"s{number}": SourceConfig(indexes[number].location, share) for number, share in enumerate(shares)}
    data = DataConfig(sources=sources, batch_seconds=20 * groups, group_seconds=20)
    return GlobalSampler(open_sources(data), data, seed=0)


def callbacks_for(sampler, trainer, earlier=()):
    callbacks = SpikeGuard(TrainConfig.spike_threshold), MixMeter(sampler.stream_shares())
    for callback in callbacks:
        callback.trainer = trainer
    for callback, before in zip(callbacks, earlier, strict=False):
        callback.load_state_dict(json.loads(json.dumps(before.state_dict())))
    return callbacks


def simulate(sampler, levels, updates, generator, spoiled=(), resume_at=None):
    """Return the lines of metrics, and the seconds that each source was trained on.

    `spoiled` maps an update to what it makes far higher: the loss or the norm.
    """
    world, run = SimpleNamespace(warn=lambda message: None), SimpleNamespace(metrics="metrics.jsonl")
    trainer = SimpleNamespace(world=world, run=run, last_update=updates)
    guard, meter = callbacks_for(sampler, trainer)
    lines, trained = [], Counter()
    for update in range(1, updates + 1):
        trainer.update = update
        if update == resume_at:
            guard, meter = callbacks_for(sampler, trainer, (guard, meter))
        clips = sampler.update(update)
        seconds = np.bincount(clips.sources, clips.milliseconds, len(levels)) / 1000
        weights = seconds / seconds.sum()
        losses = levels * generator.lognormal(0, 0.05, len(levels))
        norm = float(weights @ levels**2 * generator.lognormal(0, 0.2))
        if update in spoiled:
            losses *= 30 if spoiled[update] == "loss" else 1
            norm *= 100 if spoiled[update] == "norm" else 1
        streams = {f"s{n}": StreamLoss(weights[n], {"loss": losses[n]}) for n in np.flatnonzero(seconds)}
        line = {"update": update, "loss": weights @ losses, "grad_norm": norm, "audio_seconds": seconds.sum()}
        if guard.is_spike(streams, line["loss"], norm):
            line |= {"skipped": True, "spike_clips": ["clip"]}
        else:
            trained.update(dict(enumerate(seconds)))
        for callback in (guard, meter):
            callback.on_update_end(UpdateResult(None, line, {}, streams=streams))
        lines.append(line)
    return lines, trained


@pytest.mark.parametrize("seed", range(8))
def test_every_source_gets_its_share_and_bad_batches_are_still_skipped(indexes, seed):
    generator, groups = np.random.default_rng(seed), (1, 2, 3, 8)[seed % 4]
    others = generator.dirichlet(np.ones(generator.integers(1, 4))) * 0.9 + 0.03
    shares = generator.permutation([0.01, *(others / others.sum() * 0.99)])
    levels = np.exp(generator.uniform(-1, 1, len(shares)))
    levels[shares.argmin()] = levels.max() * generator.uniform(4, 10)
    sampler, updates = sampler_of(indexes, shares.tolist(), groups), 3000 // groups
    with_rare = [update for update in range(1, updates + 1) if shares.argmin() in sampler.update(update).sources]
    spoiled = {with_rare[15] + 1: "loss", with_rare[15] + 3: "norm", with_rare[-2]: "loss"}

    lines, trained = simulate(sampler, levels, updates, generator, spoiled, resume_at=with_rare[15])

    assert [line["update"] for line in lines if line.get("skipped")] == sorted(spoiled)
    for number, share in enumerate(shares):
        assert trained[number] / trained.total() == pytest.approx(share, rel=0.1)
        assert lines[-1][f"share_trained/source/s{number}"] == pytest.approx(trained[number] / trained.total())


def test_the_reports_loss_is_no_saw_and_status_gives_the_shares(indexes, tmp_path):
    sampler, levels = sampler_of(indexes, [3, 1], groups=1), np.array([2.4, 7.0])
    lines, _ = simulate(sampler, levels, 80, np.random.default_rng(0))
    run = RunFolder(tmp_path)
    run.description.write_text(json.dumps({"version": FORMAT_VERSION, "recipe": {"train": {"updates": 80}}}))
    run.metrics.write_text("".join(json.dumps(line) + "\n" for line in lines))

    charts = {chart.title: chart.series for chart in training_charts(run.metrics, 80)}
    (loss,) = charts["Loss"]
    assert [point.value for point in loss.points[4:]] == pytest.approx([0.75 * 2.4 + 0.25 * 7] * 76, rel=0.15)
    by_source = {each.name: each.points[-1].value for each in charts["Loss by source"]}
    assert by_source == pytest.approx({"s0": 2.4, "s1": 7}, rel=0.15)
    status = read_status(run)
    assert status.shares["source/s1"].asked == 0.25
    assert status.shares["source/s1"].trained == pytest.approx(0.25, abs=0.02)
    assert "source s1: 25.0% asked, 2" in describe(status)
