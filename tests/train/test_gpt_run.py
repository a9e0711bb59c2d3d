"""What the gpt family asks of the trainer: a phase without text, its own metrics, and very short clips."""

import numpy as np
import pytest
import soundfile
import torch

from tests.harness.ranks import ROOT, train_all
from tests.support.runs import read_probes
from tests.support.tones import RATE, write_tone_corpus
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.inference.loading import open_model
from tts_ds.runs.checkpoint import BUFFERS_FILE, Checkpoint

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Stopped in the VAE's phase, finished, and then made five times as long."""
    folder = tmp_path_factory.mktemp("gpt")
    corpus = write_tone_corpus(folder / "corpus", clips=16)
    for number in range(8):
        soundfile.write(corpus / f"wavs/{number:04d}.wav", 0.3 * np.sin(np.arange(160 + 40 * number)), RATE)
    rows = (corpus / "metadata.csv").read_text().splitlines()
    rows[1:9] = [f"wavs/{number:04d}.wav|a|voice0" for number in range(8)]
    (corpus / "metadata.csv").write_text("\n".join(rows))
    summary = prepare(corpus, folder / "shards", PrepareOptions(held_out=2, workers=1, min_seconds=0))
    assert summary.clips == 16
    words = [
        str(ROOT / "tests/tiny-gpt.yaml"),
        f"data.path={folder}/shards",
        f"run.dir={folder}/run",
        "monitor.enabled=true",
    ]
    runs = {"first": [*words, "train.stop_at=1"], "whole": words, "longer": [*words, "train.updates=20"]}
    return train_all(2, runs, folder)["longer"]


def test_clips_shorter_than_a_code_train_on_both_ranks(run):
    assert all(line["ranks"] == 2 and not line.get("skipped") for line in run.metrics)
    assert len(run.metrics) == 20


def test_a_longer_run_never_goes_back_to_the_vae(run):
    assert [line["phase"] for line in run.metrics] == ["vae"] * 2 + ["gpt"] * 18
    early, late = Checkpoint(run.folder.checkpoint(2)), Checkpoint.find(run.folder.path)
    assert late.update == 20
    vae = open_model(run.folder.path).model().vae
    for name, weight in vae.named_parameters("vae"):
        assert torch.equal(weight.flatten(), early.read("weights", name))
    assert all(torch.equal(buffer, early.tensors(BUFFERS_FILE)[name]) for name, buffer in vae.named_buffers("vae"))


def test_codebook_use_is_logged_while_it_trains(run):
    assert all(0 < line["codebook_use"] <= 1 <= line["codebook_perplexity"] for line in run.metrics[:2])
    assert not any("codebook_use" in line for line in run.metrics[2:])


def test_the_monitor_waits_while_only_the_vae_trains(run):
    first, *later = read_probes(run.folder.monitor)
    assert (first.verdict.state, first.verdict.summary, first.reading) == (
        "too_early",
        "Phase vae does not use text.",
        None,
    )
    assert later[-1].reading.text_has_effect
