"""Runs that start from a trained flow, and runs on audio without transcripts, through the real trainer."""

import shutil

import numpy as np
import pytest
import torch

from tests.harness.plain_loop import relative_error
from tests.harness.ranks import ROOT, TINY_FLOW, matrix, train_all
from tests.support.tones import write_tone_corpus
from tts_ds import Synthesizer, UserError
from tts_ds.cli import main
from tts_ds.data.format.index import Index
from tts_ds.inference.loading import open_model

DISTILL, VOCODER = (str(ROOT / f"tests/tiny-{name}.yaml") for name in ("distill", "vocoder"))
STAGES = matrix((0, 1, 2, 3), [2, 3])
# Everything that a flow model can be told, so that all of it goes through every layout.
CONDITIONS = ["model.reference_prompts=0.7", "model.voice_width=4", "model.drop_prompt=0.2", "data.quality_score=snr"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    corpus = write_tone_corpus(folder / "corpus")
    header, *rows = (corpus / "metadata.csv").read_text().splitlines()
    # A sixth of the clips have no transcript.
    rows = [f"{row.replace(row.split('|')[1], '') if n % 6 == 0 else row}|{n}" for n, row in enumerate(rows)]
    (corpus / "metadata.csv").write_text("\n".join([f"{header}|snr", *rows]))
    for source, name in ((corpus, "mixed"), (shutil.copytree(corpus / "wavs", folder / "wavs"), "bare")):
        assert (
            main(["prepare", str(source), str(folder / name), "--untranscribed", "--held-out", "4", "--workers", "1"])
            == 0
        )
    return folder


@pytest.fixture(scope="module")
def alone(folder):
    mixed, teacher = f"data.path={folder / 'mixed'}", f"finetune.source={folder / 'teacher'}"
    vocoder = [VOCODER, "data.untranscribed=true"]
    runs = {
        "teacher": [TINY_FLOW, mixed, *CONDITIONS, "train.updates=4"],
        "student": [DISTILL, mixed, teacher, *CONDITIONS],
        "moved": [DISTILL, mixed, teacher, *CONDITIONS, "train.stop_at=2", "train.deepspeed=zero3"],
        "shipped": ["distill", mixed, teacher, "train.updates=1", "data.batch_seconds=2"],
        "back": [
            TINY_FLOW,
            mixed,
            f"finetune.source={folder / 'student'}",
            "train.updates=1",
            "optimizer.learning_rate=1e-9",
        ],
        "no source": [DISTILL, mixed],
        "twice": ["finetune", mixed, f"finetune.source={folder / 'student'}"],
        "bare": [
            *vocoder,
            f"data.path={folder / 'bare'}",
            "eval.every=4",
            "eval.speaker_model=none",
            "eval.mos_model=none",
        ],
        "real mels": [*vocoder, mixed, "model.blur=0"],
        "tuned": [*vocoder, mixed, f"finetune.acoustic_model={folder / 'teacher'}"],
        "other mels": [TINY_FLOW, mixed, "audio.n_mels=20", f"vocoder.name={folder / 'bare'}-run"],
        "no text": [TINY_FLOW, f"data.path={folder / 'bare'}"],
        "no score": [TINY_FLOW, mixed, "data.quality_score=snt"],
    }
    runs["bare"].append(f"run.dir={folder / 'bare'}-run")
    return train_all(1, runs, folder)


def losses_of(outcome):
    return [line["loss"] for line in outcome.metrics]


def test_clips_without_a_transcript_are_kept_for_a_vocoder_alone(folder, alone, capsys):
    assert Index(folder / "bare").summary.held_out == 4 and len(Index(folder / "mixed")) == 48
    assert np.isfinite(alone["bare"].metrics[-1]["eval/mcd"])
    assert "without a transcript" in alone["teacher"].log and "without a transcript" not in alone["tuned"].log
    assert "tts-ds train vocoder-mini" in alone["teacher"].log
    flags = ["--asr", "none", "--speaker-model", "none", "--mos-model", "none", "--nproc", "1", "--json"]
    assert main(["eval", str(folder / "bare-run"), str(folder / "bare"), *flags]) == 0
    assert '"clips": 4' in capsys.readouterr().out


def test_a_vocoder_is_tuned_on_an_acoustic_models_mels(alone):
    assert losses_of(alone["tuned"]) != pytest.approx(losses_of(alone["real mels"]), rel=0.01)


def test_only_the_students_backbone_moves_and_it_speaks_in_its_own_steps(folder, alone):
    teacher, student, back = (open_model(folder / name).weights for name in ("teacher", "student", "back"))
    for name, weight in teacher.items():
        assert torch.equal(student[name.replace("backbone", "teacher", 1)], weight)
        torch.testing.assert_close(back[name], weight) if name in back else None
    assert any(not torch.equal(student[name], weight) for name, weight in teacher.items())

    assert alone["shipped"].metrics
    synthesizer, passes = Synthesizer.load(folder / "shipped"), []
    synthesizer.model.backbone.register_forward_hook(lambda _, inputs, __: passes.append(inputs[4].clips))
    assert next(synthesizer.speak(["abc"], quality=1)).any() and passes == [1] * 4
    with pytest.raises(UserError, match="distilled to 4 steps"):
        next(synthesizer.speak(["abc"], steps=8))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no source", "Add finetune.source"),
        ("twice", "is distilled already"),
        ("other mels", "audio.n_mels: 13 for the vocoder, 20 for the model"),
        ("no text", "without a transcript"),
        ("no score", "Did you mean snr"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_its_first_update(alone, name, message):
    assert message in alone[name].error and not alone[name].folder.metrics.exists()


@pytest.mark.slow
def test_every_stage_on_two_ranks_gives_the_runs_of_one(folder, alone):
    mixed, teacher = f"data.path={folder / 'mixed'}", f"finetune.source={folder / 'teacher'}"
    kinds = {
        "teacher": [TINY_FLOW, mixed, *CONDITIONS, "train.updates=4"],
        "student": [DISTILL, mixed, teacher, *CONDITIONS],
        "tuned": [VOCODER, "data.untranscribed=true", mixed, f"finetune.acoustic_model={folder / 'teacher'}"],
    }
    runs = {
        f"{name}-{stage}": [*words, f"train.deepspeed=zero{stage}", "train.micro_batch_seconds=1"]
        for name, words in kinds.items()
        for stage in STAGES
    }
    runs["student-moved"] = [DISTILL, f"run.dir={folder / 'moved'}", "train.deepspeed=zero1"]
    for name, outcome in train_all(2, runs, folder / "two").items():
        wanted = alone[name.partition("-")[0]]
        assert losses_of(outcome) == pytest.approx(losses_of(wanted), rel=1e-3), name
        assert relative_error(*(open_model(each.folder.path).weights for each in (outcome, wanted))) < 1e-3
