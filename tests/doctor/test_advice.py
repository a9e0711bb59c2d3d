"""Hardware, the sampler's workload, and the advice that follows from them."""

from dataclasses import replace

import numpy as np
import pytest

from tests.harness.ranks import TINY_FLOW
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TrainConfig
from tts_ds.contract import Step
from tts_ds.doctor.checks.costs import check_costs
from tts_ds.doctor.checks.inputs import open_inputs
from tts_ds.doctor.checks.update import try_update
from tts_ds.doctor.estimate.advice import SAFE_SHARE, Adviser, MemoryConfig
from tts_ds.doctor.estimate.hardware import GPU_RESERVE_BYTES, Gpu, Hardware, planned
from tts_ds.doctor.estimate.plan import PlannedRun
from tts_ds.doctor.estimate.workload import Workload, longest_batch
from tts_ds.doctor.results import Findings
from tts_ds.errors import UserError
from tts_ds.utils.cgroups import memory_limit
from tts_ds.utils.gpus import GPU_KINDS

CPU = Hardware(1, None, 8e9)
LARGE_BATCH = ["data.batch_seconds=800", "data.group_seconds=30", "train.micro_batch_seconds=4000"]


@pytest.fixture
def opened(tone_shards, tmp_path):
    return lambda *keys: open_inputs(Findings(), load_recipe(TINY_FLOW, [f"data.path={tone_shards}", *keys]), tmp_path)


@pytest.mark.parametrize(
    ("typed", "name", "gigabytes"),
    [
        ("h100", "H100", 80),
        ("H100-80GB", "H100", 80),
        ("NVIDIA A100 80GB", "A100-80GB", 80),
        ("a100", "A100-40GB", 40),
        ("GeForce RTX 4090", "RTX-4090", 24),
        ("NVIDIA H100 80GB HBM3", "H100", 80),
        ("NVIDIA A100-SXM4-80GB", "A100-80GB", 80),
    ],
)
def test_a_kind_of_gpu_as_people_type_it(typed, name, gigabytes):
    hardware = planned(CPU, 8, typed, None)
    assert (hardware.ranks, hardware.gpu.name, hardware.gpu.memory_bytes) == (8, name, gigabytes * 1e9)


def test_every_kind_has_a_speed_in_its_own_precision():
    kinds = {name: planned(CPU, 1, name, None) for name in GPU_KINDS}
    assert all(kind.gpu.teraflops(kind.precision("auto")) for kind in kinds.values())
    assert [kinds[name].precision("auto") for name in ("T4", "A10")] == ["fp16", "bf16"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((8, None, None), "--gpu H100"),
        ((0, "H100", None), "--gpus is 0"),
        ((10**9, "H100", None), "from 1 to"),
        ((8, "h1000", None), "Did you mean H100"),
        ((8, "MI300X", float("nan")), "--gpu-gigabytes is nan"),
    ],
)
def test_options_that_describe_no_hardware(options, words):
    with pytest.raises(UserError, match=words):
        planned(CPU, *options)


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/context/step", {"context/step/memory.max": "max\n", "context/memory.max": "4000\n"}),
        (
            "4:memory:/context",
            {"memory/context/memory.limit_in_bytes": "4000\n", "memory/memory.limit_in_bytes": "9000\n"},
        ),
    ],
)
def test_the_limit_of_a_job_or_a_container(tmp_path, line, files):
    for name, text in (files | {"groups": f"1:cpu:/other\n{line}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path / "groups", tmp_path) == 4000


def test_the_longest_batch_has_the_longest_clips_that_are_trained_on(opened):
    [source] = sources = opened("data.max_seconds=0.9").context.loader.sampler.sources
    lengths = source.index["milliseconds"][~source.index["held_out"]]
    expected = np.sort(lengths[lengths <= 900])[::-1]
    assert longest_batch(sources, 3).milliseconds.tolist() == expected[:3].tolist()
    assert longest_batch(sources, 0.1).milliseconds.tolist() == [expected[0]]
    assert len(longest_batch(sources, 100)) == 100_000 // expected[0] > len(expected)


def test_the_workload_is_what_the_loader_gives(opened):
    context = opened("train.micro_batch_seconds=2.5").context
    work, shares = Workload(context, 2), [replace(context.loader, ranks=2).batch(update) for update in range(1, 17)]
    assert work.micro_batches(2.5) == np.mean([len(share.micro_batches) for share in shares]) > 1
    assert work.micro_batches(work.whole_batch_seconds) == 1
    passes = [sum(len(clip.waveform) for clip in clips) / 8000 for share in shares for clips in share.micro_batches]
    assert 0.8 * 2.5 < max(passes) <= work.micro_batch_audio(2.5)
    model, batches = (
        context.new_model(),
        [context.collate(context.loader.batch(n).micro_batches[0]) for n in range(1, 17)],
    )
    flops = sum(model.flops(batch, Step(1, model.phases(1)[0], batch.draws(0))) for batch in batches)
    real = flops / sum(int(batch.sample_lengths.sum()) for batch in batches) * 8000
    assert work.flops_an_update(model) / work.seconds_an_update == pytest.approx(real, rel=0.1)


def test_advice_climbs_the_ladder_as_the_gpu_shrinks_and_always_fits(opened):
    context = opened("model.width=512", "model.layers=12", *LARGE_BATCH).context
    adviser, rungs = Adviser(context, Workload(context, 8)), []
    for room in np.geomspace(3e10, 1e7, 80):
        hardware = Hardware(8, Gpu("GPU", GPU_RESERVE_BYTES + room, ("fp32",)))
        layout = adviser.advise(hardware)
        assert layout is None or adviser.peak(layout, hardware) <= SAFE_SHARE * room
        assert layout is None or layout.micro_batch_seconds >= context.loader.sampler.longest_milliseconds / 1000
        rungs.append(layout and (layout.deepspeed, layout.activation_checkpointing))
    assert rungs[0] == (TrainConfig().deepspeed, False)
    recomputing = next(index for index, rung in enumerate(rungs) if rung and rung[1])
    assert {name for name, _ in rungs[:recomputing]} > {"zero1"}
    assert recomputing < rungs.index(None)
    assert "offload" in rungs[rungs.index(None) - 1][0]


def test_a_batch_too_large_for_the_gpu_is_a_problem_that_the_advised_keys_mend(examined):
    gpu = {"gpus": 1, "gpu": "A10", "gpu_gigabytes": 2}
    keys = [*LARGE_BATCH, "model.width=128", "model.layers=4"]
    before = examined(*keys, **gpu)
    [problem] = before.problems
    assert problem.check == "memory"
    assert " ".join(before.advised.keys) in problem.message
    after = examined(*keys, *before.advised.keys, **gpu)
    assert after.problems == []
    assert after.as_given.memory_gigabytes == before.advised.memory_gigabytes


def test_the_duration_follows_the_gpus_and_their_speed(examined):
    keys = [*LARGE_BATCH, "train.updates=3600"]
    one, two = (examined(*keys, "train.peak_teraflops=0.001", gpus=n, gpu="H100").as_given for n in (1, 2))
    assert one.hours.value == pytest.approx(one.update_seconds.value)
    assert one.hours.value == pytest.approx(2 * two.hours.value, rel=0.05)
    assert one.hours.basis == one.update_seconds.basis == "estimated"
    assert examined(*keys, gpu="MI300X", gpu_gigabytes=192).as_given.hours is None


def test_no_update_is_tried_that_this_machine_cannot_hold(opened, tmp_path):
    inputs, findings, small = opened(), Findings(), Hardware(1, None, 1e6)
    run = PlannedRun(inputs.context, small)
    check_costs(findings, run, try_update(findings, run, small, inputs.recipe, tmp_path), "")
    assert not any(tmp_path.iterdir())
    assert "No update was tried" in findings.warnings[0].message
    assert [problem.check for problem in findings.problems] == ["memory"]
    assert findings.advised is None


def test_keys_are_quoted_for_a_shell():
    assert str(MemoryConfig("my zero.json", 7.5, True)).startswith("'train.deepspeed=my zero.json' ")
