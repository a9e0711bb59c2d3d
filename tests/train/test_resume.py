"""Run folders: what is continued, what is refused, and what is never touched."""

import json
import shutil

import pytest
import torch

from tests.harness.ranks import TOY, command, train_all
from tests.support.tones import write_tone_corpus
from tts_ds.config.schema import TextConfig
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.errors import UserError
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.text.tokenizer import Tokenizer


@pytest.fixture(scope="module")
def runs(tone_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    toy = [TOY, f"data.path={tone_shards}", "checkpoint.every=2"]
    first = train_all(1, {"whole": toy}, folder)
    for name in ("crashed", "guarded", "longer", "rotten", "ruined"):
        shutil.copytree(folder / "whole", folder / name)
    # A crash inside the save of update 6, with half a line of metrics after it.
    (folder / "crashed/checkpoints/update-00000006").rename(folder / "crashed/checkpoints/.update-00000006.tmp")
    with (folder / "crashed/metrics.jsonl").open("a") as metrics:
        metrics.write('{"update": 7, "lo')
    rotten = folder / "rotten/checkpoints/update-00000006/rank-00000.safetensors"
    rotten.write_bytes(rotten.read_bytes()[:-1] + b"?")
    for tokenizer in folder.glob("ruined/checkpoints/*/tokenizer.model"):
        tokenizer.unlink()
    (folder / "foreign").mkdir()
    (folder / "foreign/metrics.jsonl").write_text("someone's results")
    shutil.copytree(tone_shards, folder / "moved")
    prepare(write_tone_corpus(folder / "corpus", 20, seed=1), folder / "other", PrepareOptions(workers=1))
    (folder / "other.model").write_bytes(Tokenizer.train(TextConfig(), dict.fromkeys("abcdefgz", 1), ["abc"]).model)
    (folder / "mine.json").write_text(json.dumps({"zero_optimization": {"stage": 1}, "gradient_clipping": 9}))
    (folder / "wrong.json").write_text(json.dumps({"zero_optimization": {"stage": 2, "overlap": True}}))
    guarded = [*toy, f"run.dir={folder}/guarded", "train.updates=8"]
    return first | train_all(
        1,
        {
            "crashed": [*toy, f"data.path={folder}/moved"],
            "rotten": toy,
            "ruined": toy,
            "pruned": [
                *toy,
                "train.updates=14",
                "checkpoint.every=1",
                "checkpoint.keep=2",
                "checkpoint.milestone_every=5",
            ],
            "by the clock": [*toy, "checkpoint.every=99", "checkpoint.every_minutes=1e-9"],
            "out of time": [*toy, "train.max_minutes=1e-9", "monitor.enabled=true"],
            "finished": [*toy, f"run.dir={folder}/whole"],
            "longer": [*toy, "train.updates=7", "run.resume=required"],
            "corpus": [*guarded, f"data.path={folder}/other"],
            "shape": [*guarded, "model.spare_layer=true", "train.seed=1"],
            "tokenizer": [*guarded, f"text.tokenizer={folder}/other.model"],
            "symbols": [*toy, f"text.tokenizer={folder}/other.model"],
            "required": [*toy, "run.resume=required"],
            "foreign": toy,
            "own config": [*toy, f"train.deepspeed={folder}/mine.json"],
            "wrong config": [*toy, f"train.deepspeed={folder}/wrong.json"],
            "no config": [*toy, "train.deepspeed=zero-2"],
            "no shards": [*toy, f"data.path={folder}/corpus"],
        },
        folder,
    )


def losses(outcome):
    return [(line["update"], line["loss"]) for line in outcome.metrics]


def test_after_a_crash_each_update_is_logged_once_with_the_same_loss(runs):
    assert losses(runs["crashed"]) == losses(runs["whole"])
    assert "resuming:   after update 4" in runs["crashed"].log
    assert not list(runs["crashed"].folder.checkpoints.glob(".*"))


def test_a_finished_run_is_left_alone_and_can_be_extended(runs):
    assert "at update 6 already" in runs["finished"].log
    assert losses(runs["longer"])[:6] == losses(runs["finished"])
    assert "train.updates was 6 and is now 7" in runs["longer"].log


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("corpus", "(20 clips, 0.00 hours) is not the corpus that it was trained on (48 clips"),
        ("shape", "model.spare_layer was False and is now True\n  train.seed was 0 and is now 1"),
        ("tokenizer", "other.model is not the tokenizer"),
        ("ruined", "update-00000002 is damaged"),
        ("required", "holds no checkpoint"),
        ("foreign", "would be overwritten"),
        ("wrong config", "wrong.json, overlap is not a key of DeepSpeed"),
        ("no config", "Did you mean zero2?"),
        ("no shards", "tts-ds prepare"),
    ],
)
def test_refusals_name_the_cause(runs, name, message):
    assert runs[name].status == 2
    assert message in runs[name].error


def test_a_refusal_writes_nothing(runs):
    assert runs["foreign"].folder.metrics.read_text() == "someone's results"
    assert runs["corpus"].folder.description.read_text() == runs["whole"].folder.description.read_text()
    assert not runs["wrong config"].folder.path.exists()


def test_symbols_that_a_given_tokenizer_lacks_are_listed(runs):
    assert "lacks these symbols, so unset text.tokenizer to keep them: 'h' x " in runs["symbols"].log


def test_a_users_deepspeed_file_is_used(runs):
    assert runs["own config"].metrics[0]["zero_stage"] == 1
    assert "from file:  optimizer.clip_norm=9" in runs["own config"].log
    assert Checkpoint.find(runs["own config"].folder.path).recipe.optimizer.clip_norm == 9


def test_weights_that_do_not_fit_are_listed(runs):
    with pytest.raises(UserError, match=r"14 weights do not fit: embedding.weight .* absent in the model"):
        Checkpoint.find(runs["whole"].folder.path).load_into(torch.nn.Sequential(torch.nn.Linear(2, 2)))


def test_a_checkpoint_from_the_future_is_refused(runs, tmp_path):
    copy = shutil.copytree(runs["whole"].folder.checkpoint(2), tmp_path / "copy")
    (copy / "state.json").write_text('{"version": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        Checkpoint(copy)


def saved_updates(outcome):
    return [outcome.folder.update_of(path) for path in outcome.folder.saved()]


def test_a_damaged_newest_checkpoint_falls_back_loudly_and_is_kept(runs):
    outcome = runs["rotten"]
    assert "update-00000006 IS DAMAGED (rank-00000.safetensors does not match its checksum)" in outcome.log
    assert losses(outcome) == losses(runs["whole"])
    assert len(list(outcome.folder.checkpoints.glob("damaged-update-00000006-*/state.json"))) == 1


def test_checksums_are_those_that_sha256sum_reads(runs):
    checked = command("sha256sum", "-c", "SHA256SUMS", cwd=runs["whole"].folder.checkpoint(6))
    assert checked.stdout.count(": OK") == len(list(runs["whole"].folder.checkpoint(6).iterdir())) - 1


def test_the_last_few_and_the_milestones_are_kept(runs):
    assert saved_updates(runs["pruned"]) == [5, 10, 13, 14]
    assert len(list(runs["pruned"].folder.checkpoints.iterdir())) == 4


def test_the_clock_makes_a_run_save_and_pause(runs):
    assert saved_updates(runs["by the clock"]) == [1, 2, 3, 4, 5, 6]
    assert (runs["out of time"].status, saved_updates(runs["out of time"])) == (75, [1])
    assert runs["out of time"].folder.monitor.exists()
