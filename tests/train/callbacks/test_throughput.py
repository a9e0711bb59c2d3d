"""The figures of speed, and the profile, of real runs on two ranks."""

import gzip
import json
import time

import pytest
import torch

from tests.harness.ranks import TOY, train_all
from tests.toy_family import Toy
from tts_ds.config.load import load_recipe
from tts_ds.data.loading.pinning import PinningLoader
from tts_ds.distributed.world import World
from tts_ds.report.page import write_report
from tts_ds.train.callbacks.profiler import REGIONS
from tts_ds.train.start.build import build_context
from tts_ds.utils.gpus import known_teraflops

CPU = torch.device("cpu")
FLOPS_PER_CLIP = 1e6


class Lopsided(Toy):
    """Counts its operations, and is slow on rank 1, for which rank 0 then waits just as long."""

    def flops(self, batch, step):
        return FLOPS_PER_CLIP * len(batch)

    def losses(self, part, batch, step, handover):
        if torch.distributed.get_rank() == 1 and step.update == 2:
            until = time.thread_time() + 0.2
            while time.thread_time() < until:
                pass
        return super().losses(part, batch, step, handover)


@pytest.fixture(scope="module")
def runs(tone_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("throughput")
    toy = [TOY, f"data.path={tone_shards}"]
    lopsided = [*toy, "model.family=tests.train.callbacks.test_throughput:Lopsided", "train.stop_at=2"]
    return train_all(
        2,
        {
            "stated": [*lopsided, "train.peak_teraflops=0.5"],
            "sharded": [*lopsided, "train.deepspeed=zero3"],
            "one clip": [*lopsided, "data.batch_seconds=1", "data.group_seconds=1", "train.stop_at=6"],
            "profiled": [*toy, "train.profile=true"],
        },
        folder,
    )


def test_the_rates_follow_from_the_work_and_the_time(runs):
    for line in runs["stated"].metrics:
        assert line["audio_hours_per_hour"] == pytest.approx(line["audio_seconds"] / line["seconds"])
        assert line["peak_share"] == pytest.approx(FLOPS_PER_CLIP * line["clips"] / line["seconds"] / 1e12)
        assert line["data_wait_seconds"] > 0
        assert 0.1 < line["peak_memory_gigabytes"] < 10
    assert "MFU" in runs["stated"].log
    assert {line["peak_share"] for line in runs["sharded"].metrics} == {None}
    assert "<h3>MFU</h3>" in write_report(runs["stated"].folder).read_text()


def test_a_family_that_counts_no_operations_has_no_mfu(runs):
    assert {line["peak_share"] for line in runs["profiled"].metrics} == {None}
    assert "MFU" not in runs["profiled"].log


def test_a_dummy_micro_batch_is_padding_and_no_useful_work(runs):
    line = next(line for line in runs["one clip"].metrics if line["clips"] == 1)
    assert line["flops"] == FLOPS_PER_CLIP
    assert line["padding_share"] == pytest.approx(0.5 / (0.5 + line["audio_seconds"]), abs=0.02)


@pytest.mark.parametrize("name", ["stated", "sharded"])
def test_the_slowest_rank_is_the_one_that_the_other_waits_for(runs, name):
    line = runs[name].metrics[1]
    assert line["slowest_rank"] == 1
    assert line["slowest_rank_excess"] > 0.2


def test_the_profile_has_every_region_and_a_table(runs):
    assert not runs["stated"].folder.profile.exists()
    stem = runs["profiled"].folder.profile / "updates-00000004-00000006"
    events = json.loads(gzip.decompress(stem.with_suffix(".trace.json.gz").read_bytes()))["traceEvents"]
    names = [event.get("name") for event in events]
    assert set(REGIONS) <= set(names)
    assert (names.count("optimizer"), names.count("backward")) == (3, names.count("forward"))
    table = stem.with_suffix(".txt").read_text()
    assert all(f"  {region}\n" in table for region in REGIONS)
    assert "aten::" in table


@pytest.mark.parametrize(
    ("name", "precision", "teraflops"),
    [
        ("NVIDIA H100 80GB HBM3", "bf16", 989),
        ("NVIDIA H100 PCIe", "fp16", 756),
        ("NVIDIA A100-SXM4-80GB", "fp32", 19.5),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "bf16", None),
        ("NVIDIA A10G", "bf16", None),
        ("NVIDIA L40", "bf16", None),
        ("NVIDIA RTX A4000", "bf16", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", "bf16", None),
        ("Tesla V100-SXM2-32GB", "bf16", None),
    ],
)
def test_a_gpu_is_not_taken_for_one_with_a_similar_name(name, precision, teraflops):
    assert known_teraflops(name, precision) == teraflops


def test_audio_padded_by_the_loader_is_that_of_the_batch(tone_shards, tmp_path):
    keys = [f"data.path={tone_shards}", f"run.dir={tmp_path}", "data.workers=2", "train.micro_batch_seconds=2"]
    context = build_context(load_recipe(TOY, keys), World(0, 1, CPU, "gloo", torch.distributed.HashStore()))
    (share,) = PinningLoader(**vars(context.loader), device=CPU).batches(range(1, 2))
    assert len(share.micro_batches) > 1
    for place, clips in enumerate(share.micro_batches):
        assert torch.equal(share.waveforms[place], context.collate(clips).waveform)
