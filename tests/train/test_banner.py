"""A run warns at its start about hardware that it was given and does not use."""

from tts_ds.train.metrics.banner import hardware_warnings


def test_a_job_that_uses_what_it_was_given_gets_no_warning(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "16")
    assert list(hardware_warnings({"a": 8, "b": 8}, {"a": 8, "b": 8}, "nccl")) == []


def test_missing_ranks_and_idle_gpus_are_named(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "16")
    fewer, idle = hardware_warnings({"a": 8, "b": 1}, {"a": 8, "b": 8}, "nccl")
    assert "16 tasks, but only 9 ranks" in fewer
    assert "7 of 8 on b." in idle
