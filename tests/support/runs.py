"""Run folders with made-up figures, in the trainer's formats."""

import json
from dataclasses import replace

import numpy as np

from tts_ds import config
from tts_ds.audio.decode import write_wav
from tts_ds.monitor import plots, sample_folder
from tts_ds.monitor.results import AlignerResult, EmbeddingResult, Gap, Probe, ProbeResult, Verdict
from tts_ds.runs import jsonl
from tts_ds.runs.folder import RunFolder

GAP = Gap(0.2, 0.01, 32)
ALIGNER = AlignerResult("model", 50, GAP, 1, 2, 0.1, 0.1)
READING = ProbeResult(GAP, GAP, {"0.9": GAP}, {}, True, 0.0, True, ALIGNER, EmbeddingResult(0.01, 0.1, 20, 0.9, 0))
LEARNING = Verdict("learning", None, "It uses its text.", "Listen.", ("The gap is wide.",), since=50)
FAILING = Verdict("not_learning", "target_leak", "It can see.", "Mask it.", ("It leaks.",), since=100)


def make_run(path, done=100, updates=400, **monitor):
    run = RunFolder(path)
    run.path.mkdir(parents=True, exist_ok=True)
    recipe = {"model": {"family": "flow"}, "train": {"updates": updates}, "monitor": monitor}
    run.description.write_text(json.dumps({"version": 1, "recipe": recipe}))
    if done:
        run.metrics.write_text("".join(json.dumps(metrics_line(update)) + "\n" for update in range(1, done + 1)))
    return run


def metrics_line(update):
    losses = {"loss": 1 + 1 / update, "loss/flow": 1.0, "grad_norm": 0.5, "learning_rate": 1e-3}
    return {"update": update, **losses, "phase": "main", "seconds": 0.5, "audio_seconds": 20.0}


def add_probe(run, update, verdict=LEARNING, **changes):
    jsonl.append_line(run.monitor, Probe(update, verdict, replace(READING, **changes)).to_line())


def add_sample(run, update, text="one two", source="a.wav", rate=8000):
    sample = sample_folder.SpokenSample(text, source, sample_folder.folder_of(run, update), 0)
    for path in (sample.file(".wav"), sample.file("-real.wav")):
        write_wav(path, 0.3 * np.sin(np.arange(rate) * 0.2), rate)
    for path in (sample.file("-mel.png"), sample.file("-real-mel.png"), sample.file("-alignment.png")):
        plots.spectrogram(-np.eye(4), 0).save(path)
    listing = {"version": 1, "clips": [{"text": text, "source": source}]}
    (sample.folder / sample_folder.LISTING).write_text(json.dumps(listing))
    return sample


def read_probes(path):
    return (config.parse(Probe, line) for line in jsonl.read_lines(path))
