"""Branches, extensions and averages of a run."""

import json
import shutil
from itertools import pairwise

import pytest
import torch

from tests.harness.ranks import TINY_FLOW, TOY, train_all
from tests.support.tones import write_tone_corpus
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.errors import UserError
from tts_ds.inference.loading import open_model
from tts_ds.report.status import read_status
from tts_ds.runs.branch import Parent
from tts_ds.runs.checkpoint import KINDS, Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.stored_keys import load_run_recipe

pytestmark = pytest.mark.slow


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("branches")


@pytest.fixture(scope="module")
def runs(tone_shards, folder):
    keys = ["train.updates=12", "optimizer.schedule=wsd", "optimizer.warmup_updates=3", "checkpoint.every=2"]
    flow, toy = [TINY_FLOW, f"data.path={tone_shards}", *keys], [TOY, f"data.path={tone_shards}", "checkpoint.every=1"]
    runs = train_all(
        2,
        {
            "parent": [
                *flow,
                "train.deepspeed=zero2",
                "eval.every=6",
                "eval.speaker_model=none",
                "eval.mos_model=none",
            ],
            "toy": toy,
        },
        folder,
    )
    before, at_6 = files_in(folder / "parent"), folder / "parent/checkpoints/update-00000006"
    for name in ("damaged", "partial", "alone"):
        shutil.copytree(at_6, folder / f"{name}-checkpoint")
    (folder / "damaged-checkpoint/rank-00001.safetensors").write_bytes(b"scratch")
    (folder / "partial-checkpoint/SHA256SUMS").unlink()
    shutil.copytree(folder / "parent", folder / "extended", symlinks=True)
    prepare(write_tone_corpus(folder / "corpus", 20, seed=1), folder / "other", PrepareOptions(workers=1))
    branch = [TINY_FLOW, f"run.branch_from={at_6}"]
    mix = [f"data.sources.a.path={tone_shards}", f"data.sources.b.path={folder}/other"]
    runs |= train_all(2, {"began": [*branch, f"run.dir={folder}/same", "train.stop_at=9"], "same": branch}, folder)
    more = [TINY_FLOW, f"run.branch_from={folder}/cooled/checkpoints/update-00000008", f"run.dir={folder}/added"]
    more.append(f"data.sources.c.path={folder}/other")
    others = {
        "moved": [*branch, "train.deepspeed=zero3"],
        "cooled": [*branch, "train.updates=10", "optimizer.decay_updates=4", *mix],
        "of a branch": [TINY_FLOW, f"run.branch_from={folder}/cooled/checkpoints/update-00000008"],
        "added": [*more, "train.stop_at=9"],
        "added again": more,
        "between phases": [TOY, f"run.branch_from={folder}/toy/checkpoints/update-00000003"],
        "extended": [TINY_FLOW, "train.updates=40", "train.stop_at=16"],
        "damaged": [TINY_FLOW, f"run.branch_from={folder}/damaged-checkpoint"],
        "partial": [TINY_FLOW, f"run.branch_from={folder}/partial-checkpoint"],
        "foreign": [*branch, "model.width=48"],
        "finished": [TINY_FLOW, f"run.branch_from={folder}/parent"],
        "other shards": [*branch, f"data.path={folder}/other"],
        "alone": [*flow, f"run.branch_from={folder}/alone-checkpoint", "data.path=", *mix],
        "wider": [*flow, "model.width=48", "train.updates=1"],
        "into the parent": [*branch, f"run.dir={folder}/parent"],
        "into another": [*branch, f"run.dir={folder}/toy"],
    }
    runs |= train_all(1, others, folder)
    assert files_in(folder / "parent") == before
    return runs


def column(outcome, key, after=0):
    return [line[key] for line in outcome.metrics if line["update"] > after]


def test_a_branch_with_no_key_changed_is_its_parent_even_when_the_command_is_repeated(runs):
    for key in ("update", "loss", "learning_rate", "grad_norm"):
        assert column(runs["same"], key) == column(runs["parent"], key, after=6)
    found, wanted = (Checkpoint.find(runs[name].folder.path) for name in ("same", "parent"))
    names = wanted.state["parameters"]
    assert all(torch.equal(found.read(kind, name), wanted.read(kind, name)) for kind in KINDS for name in names)
    assert "resuming:   after update 9" in runs["same"].log and "branch of" not in runs["same"].log


@pytest.mark.parametrize(("name", "parent", "after"), [("moved", "parent", 6), ("between phases", "toy", 3)])
def test_on_another_layout_it_is_close(runs, name, parent, after):
    assert column(runs[name], "loss") == pytest.approx(column(runs[parent], "loss", after), rel=1e-4)
    assert "warning" not in runs[name].log.replace("warning: With fewer than", "")


def test_it_cools_down_on_another_mix_and_records_its_parent(runs):
    peak, cooled = column(runs["parent"], "learning_rate")[5], runs["cooled"]
    assert column(cooled, "learning_rate") == pytest.approx([peak, 0.75 * peak, 0.5 * peak, 0.25 * peak])
    assert "data_change" in cooled.metrics[0] and "decays from update 7" in cooled.log
    own, inherited = (ValidationSet.open(each.folder.held_out) for each in (cooled, runs["parent"]))
    first = range(len(inherited.corpora))
    assert own.spans(first) == inherited.spans(first)
    recorded = json.loads(cooled.folder.description.read_text())["parent"]
    assert (recorded["checkpoint"], recorded["update"]) == (str(runs["parent"].folder.checkpoint(6)), 6)
    assert Checkpoint.find(cooled.folder.path).state["parent"] == recorded
    assert read_status(runs["of a branch"].folder).parent.checkpoint == str(cooled.folder.checkpoint(8))
    assert column(runs["added again"], "update") == [9, 10]
    assert column(runs["of a branch"], "loss") == column(cooled, "loss", after=8)


def test_an_extension_climbs_by_warm_up_steps_and_says_so(runs):
    rates = column(runs["extended"], "learning_rate")
    assert max(after - before for before, after in pairwise(rates)) == pytest.approx(max(rates) / 3)
    assert rates[11] < rates[12] < rates[13] == max(rates)
    assert "moves by a warm-up step" in runs["extended"].log


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("damaged", "rank-00001.safetensors does not match its checksum"),
        ("partial", "SHA256SUMS"),
        ("foreign", "finetune.source instead.\n  model.width was"),
        ("finished", "would have nothing to do"),
        ("other shards", "run.allow_data_change=true"),
        ("alone", "is not beside its run's held-out.safetensors"),
        ("into the parent", "holds another run"),
        ("into another", "holds another run"),
    ],
)
def test_refusals_come_before_anything_is_written(runs, name, message):
    assert runs[name].status == 2 and message in runs[name].error
    assert name.startswith("into") or not runs[name].folder.path.exists()


@pytest.mark.parametrize(
    ("source", "into", "message"),
    [
        ("absent", "new", "does not exist"),
        ("other", "new", "is not a whole checkpoint"),
        ("parent/best", "parent/checkpoints/new", "among the parent's checkpoints"),
    ],
)
def test_what_is_no_checkpoint_or_no_place_for_a_branch(runs, folder, source, into, message):
    with pytest.raises(UserError, match=message):
        load_run_recipe(TINY_FLOW, [f"run.branch_from={folder / source}", f"run.dir={folder / into}"])


@pytest.mark.parametrize(("source", "updates"), [("", [8, 10, 12]), ("checkpoints/update-00000008", [4, 6, 8])])
def test_an_export_averages_the_last_checkpoints(runs, tmp_path, source, updates):
    run = runs["parent"].folder
    assert main(["export", str(run.path / source), str(tmp_path / "mean"), "--average", "3"]) == 0
    found, each = open_model(tmp_path / "mean"), [open_model(run.checkpoint(update)) for update in updates]
    assert (found.averaged, found.update) == (updates, updates[-1])
    for name in found.shapes:
        torch.testing.assert_close(found.read(name), torch.stack([one.read(name) for one in each]).mean(0))
    assert any(not torch.equal(found.read(name), each[-1].read(name)) for name in found.shapes)


@pytest.mark.parametrize(
    ("source", "count", "message"),
    [
        ("toy", 4, "of the phases alone and adversarial. Set --average to 3 or less"),
        ("parent", 7, "has 6 checkpoints"),
        ("parent", 0, "1 or more"),
        ("alone-checkpoint", 2, "is neither"),
    ],
)
def test_an_average_that_cannot_be_made_writes_nothing(runs, folder, tmp_path, capsys, source, count, message):
    assert main(["export", str(folder / source), str(tmp_path / "mean"), "--average", str(count)]) == 2
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_a_parent_whose_checkpoints_lie_elsewhere_is_found(runs, folder, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/checkpoints").symlink_to(shutil.copytree(folder / "toy/checkpoints", tmp_path / "scratch"))
    parent = Parent.to_start_from(f"{tmp_path}/run/checkpoints/update-00000002", RunFolder(tmp_path / "new"))
    assert (parent.run.path, parent.checkpoint) == (tmp_path / "run", f"{tmp_path}/scratch/update-00000002")


def test_an_average_across_shapes_is_refused(runs, folder, tmp_path, capsys):
    run = shutil.copytree(folder / "parent", tmp_path / "run", symlinks=True)
    shutil.copytree(runs["wider"].folder.checkpoint(1), run / "checkpoints/update-00000011")
    assert main(["export", str(run), str(tmp_path / "mean"), "--average", "2"]) == 2
    assert "the shape of" in capsys.readouterr().err and not (tmp_path / "mean").exists()


@pytest.mark.parametrize("name", ["flow-base", "flow-f5", "lm-base", "gpt-base", "vits-base"])
def test_large_recipes_need_not_know_their_length(name):
    assert load_recipe(name).optimizer.schedule == "wsd"
