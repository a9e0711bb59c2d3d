"""Each mistake is found, with its fix, without a trial update."""

import json
import re
from collections import Counter

import pytest

from tests.harness.ranks import TINY_FLOW
from tests.support.servers import serving
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.data.format.index import Index
from tts_ds.doctor.checks.disk import most_checkpoints
from tts_ds.doctor.checks.install import unloadable, unmet
from tts_ds.text.tokenizer import Tokenizer

# A billion checkpoints, which no disk holds.
HOARDING = ["train.updates=1000000000", "checkpoint.every=1", "checkpoint.keep=1000000000"]


def only_problem(findings, check):
    assert [problem.check for problem in findings.problems] == [check]
    return findings.problems[0].message


def tokenizer_of(letters, path):
    path.write_bytes(Tokenizer.train(TextConfig(), Counter(letters), []).model)
    return path


def test_a_sound_recipe_passes_with_or_without_a_folder_and_nothing_is_written(examined, tmp_path):
    with_folder, without = examined(f"run.dir={tmp_path}/runs/first"), examined()
    assert with_folder.problems == without.problems == []
    assert "has room for" in with_folder.checks["disk"]
    assert "give run.dir" in without.checks["disk"]
    assert with_folder.checks["shards"].startswith("3 tars, 46 clips")
    assert without.as_given.memory_gigabytes.basis == "estimated"
    assert without.as_given.hours is None
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("is_remote", [False, True])
def test_every_missing_or_cut_tar_is_named(examined, shards, tmp_path, is_remote):
    (shards / "shard-000000.tar").unlink()
    (shards / "shard-000002.tar").write_bytes(b"cut short")
    with serving(shards) as server:
        keys = [f"data.path={server.url}", f"data.cache_dir={tmp_path}/cache"] if is_remote else []
        message = only_problem(examined(*keys), "shards")
    assert "2 of the 3 tars" in message
    assert "shard-000000.tar cannot be read" in message
    assert "shard-000002.tar has 9 bytes" in message
    assert "shard-000001.tar" not in message


def test_each_source_is_checked_though_another_is_gone(examined, shards, tmp_path):
    (shards / "shard-000001.tar").unlink()
    findings = examined("data.path=", f"data.sources.a.path={tmp_path}/nowhere", f"data.sources.b.path={shards}")
    gone, cut = (problem.message for problem in findings.problems)
    assert "nowhere does not exist" in gone
    assert "shard-000001.tar" in cut


def test_a_missing_column_of_the_index_is_found(examined, shards):
    (shards / "index/checksum.npy").unlink()
    assert "checksum.npy cannot be read" in only_problem(examined(), "shards")


def test_a_tokenizer_of_other_letters_is_a_problem(examined, shards, tmp_path):
    counts = Index(shards).summary.symbols
    share = (counts["g"] + counts["h"]) / sum(counts.values())
    message = only_problem(examined(f"text.tokenizer={tokenizer_of('abcdefxyz', tmp_path / 'm')}"), "tokenizer")
    assert f"{share:.2%} of the text" in message
    assert f"'h' x {counts['h']}" in message
    assert "Unset text.tokenizer" in message
    assert examined(f"text.tokenizer={tokenizer_of('abcdefgh', tmp_path / 'm')}").problems == []


def test_a_clip_longer_than_a_micro_batch_is_a_problem_that_either_fix_mends(examined):
    message = only_problem(examined("train.micro_batch_seconds=0.8"), "batch")
    fixes = re.findall(r"[\w.]+=\d+(?:\.\d+)?", message)
    assert fixes == ["train.micro_batch_seconds=2", "data.max_seconds=0.8"]
    assert [examined("train.micro_batch_seconds=0.8", fix).problems for fix in fixes] == [[], []]


def test_too_little_disk_is_a_problem(examined, tmp_path):
    message = only_problem(examined(f"run.dir={tmp_path}/run", *HOARDING), "disk")
    assert "1,000,000,000 checkpoints" in message
    assert "checkpoint.keep" in message


@pytest.mark.parametrize(
    ("keys", "hours", "count"),
    [
        (["train.updates=2000"], 0.5, 2),
        (["train.updates=2000"], 10, 4),
        (["train.updates=200000"], 10, 7),
        (["train.updates=200000", "eval.every=500"], 10, 8),
        (["train.updates=200000", "checkpoint.milestone_every="], 10, 4),
    ],
)
def test_the_checkpoints_that_lie_on_the_disk_at_once(keys, hours, count):
    assert most_checkpoints(load_recipe("flow-tiny", keys), 1, hours) == count


def test_a_run_folder_that_cannot_be_used_is_a_problem(examined, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    assert "not a folder" in only_problem(examined(f"run.dir={tmp_path}/metrics.jsonl/run"), "disk")
    findings = examined(f"run.dir={tmp_path}")
    assert "would be overwritten" in only_problem(findings, "recipe")
    assert findings.advised


def test_a_family_that_raises_is_reported(examined, monkeypatch):
    monkeypatch.setenv("DOCTOR_FAULT", "always raise")
    message = only_problem(examined("model.family=tests.doctor.families:Faulty"), "recipe")
    assert re.search(r"ValueError at .*families.py:\d+: the family broke", message)


def test_the_command_reports_all_problems_at_once(shards, tmp_path, capsys):
    (shards / "shard-000001.tar").unlink()
    keys = [f"data.path={shards}", f"run.dir={tmp_path}/run", "train.micro_batch_seconds=0.5", *HOARDING]
    keys += [f"text.tokenizer={tokenizer_of('абв', tmp_path / 'm')}", "train.deepspeed=zero4", "train.precision=bf16"]
    words = ["doctor", TINY_FLOW, "--no-trial", *keys, "--gpus", "2", "--gpu", "v100"]
    assert main([*words, "--json"]) == 2
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert [each["check"] for each in problems] == ["devices", "recipe", "shards", "tokenizer", "batch", "disk"]
    assert main(words) == 2
    text = capsys.readouterr().out
    assert all(each["message"].splitlines()[0] in text for each in problems)
    assert "update     not run" in text
    assert text.splitlines()[-1].startswith("6 problems found.")


def test_a_mistyped_key_is_still_one_json_object(capsys):
    assert main(["doctor", "flow-tiny", "train.sede=1", "--json"]) == 2
    [problem] = json.loads(capsys.readouterr().out)["problems"]
    assert "train.seed" in problem["message"]


def test_packages_that_are_missing_too_old_or_broken(tmp_path, monkeypatch):
    absent, old = unmet(["numpy>=1", "no-such-thing>=2", "torch<1", "nor-this; extra == 'eval'"])
    assert absent == "no-such-thing is not installed. Run `pip install 'no-such-thing>=2'`."
    assert re.match(r"torch is at version 2.*pip install 'torch<1'", old)
    (tmp_path / "half_built.py").write_text("raise OSError('libcudart.so is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    [broken] = unloadable(["json", "half_built"])
    assert "half_built does not load (OSError: libcudart.so is missing)" in broken


def test_a_vocoder_and_a_recogniser_that_cannot_be_had_are_named_without_a_trial(examined, hub):
    found = examined("eval.every=5", "eval.asr=some/recogniser", "vocoder.name=some/vocoder")
    assert "some/vocoder cannot be fetched" in only_problem(found, "recipe")
    assert any("some/recogniser has not been fetched" in each.message for each in found.warnings)
    assert "eval.asr is './nowhere'" in only_problem(examined("eval.every=5", "eval.asr=./nowhere"), "recipe")
