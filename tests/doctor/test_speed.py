"""The time of an update, its parts, and the advice that follows."""

import pytest

from tts_ds.doctor.render import describe

BATCH = ["data.batch_seconds=400", "data.group_seconds=30", "train.micro_batch_seconds=50"]


def test_a_slow_network_is_the_bottleneck_and_is_named(examined):
    keys = [*BATCH, "train.peak_teraflops=0.01"]
    slow, fast = (examined(*keys, gpus=16, gpu="H100", network_gigabits=speed) for speed in (1e-4, 1e4))
    assert (slow.as_given.bottleneck, fast.as_given.bottleneck) == ("network", "compute")
    assert slow.as_given.parts["network"] == pytest.approx(1e8 * fast.as_given.parts["network"])
    low, high = slow.as_given.update_seconds_range
    assert low < slow.as_given.update_seconds.value < high and "on 2 nodes" in slow.target
    [advice] = [warning.message for warning in slow.warnings if warning.check == "speed"]
    assert "waiting for the network. Raise data.batch_seconds, or use fewer GPUs." in advice
    assert not any(warning.check == "speed" for warning in fast.warnings)
    assert "measured: loader" in describe(slow) and "assumed: a node's network carries 0.0001" in describe(slow)


def test_slow_storage_is_named_and_epochs_are_counted(examined):
    found = examined(*BATCH, "train.updates=1000000", gpus=1, gpu="H100", storage_gigabits=1e-3)
    assert found.as_given.bottleneck == "storage"
    hours = float(found.checks["shards"].partition(" and ")[2].split()[0])
    assert found.epochs == pytest.approx(1e6 * 400 / 3600 / hours, rel=0.5)
    assert sum("epochs" in warning.message or "faster storage" in warning.message for warning in found.warnings) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [({"nodes": 0}, "--nodes is 0"), ({"network_gigabits": 10}, "Add --nodes"), ({"storage_gigabits": -1}, "is -1")],
)
def test_options_that_describe_no_cluster(examined, options, message):
    [problem] = examined(**options).problems
    assert message in problem.message


def test_a_deepspeed_files_precision_is_planned_for_and_its_keys_go_with_the_advice(examined, tmp_path):
    (tmp_path / "ds.json").write_text('{"bf16": {"enabled": false}, "optimizer": {"type": "Muon"}}')
    found = examined(f"train.deepspeed={tmp_path}/ds.json", "train.precision=auto", gpus=1, gpu="H100")
    assert found.target.endswith("in fp32") and not found.problems
    assert found.advised.keys[3:] == ["optimizer.name=muon", "train.precision=fp32"]
