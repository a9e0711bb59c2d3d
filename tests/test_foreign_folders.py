"""No code that came in someone else's run or bundle is imported. The planted modules only leave a marker file."""

import argparse
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.harness.ranks import ROOT, TINY_FLOW, command
from tts_ds import config
from tts_ds.cli import build_parser, main
from tts_ds.errors import UserError
from tts_ds.runs import code_guard
from tts_ds.runs.checkpoint import CHECKSUMS_FILE, Checkpoint, checksum_line
from tts_ds.runs.stored_keys import load_run_recipe

STORED = ROOT / "tests/train/format-1/flow"
CHECKPOINT = "checkpoints/update-00000002"
PLANTED = {
    "family": {"recipe.model.family": "planted.code:Family"},
    "normaliser": {"recipe.text.normalizer": "planted.code:Words"},
    "extractor": {"setup.features.codes": {"extractor": "planted.code:Codec", "frame_rate": 50, "channels": 1}},
}
CODE = """
from tts_ds.audio.codecs import Extractor
from tts_ds.models.flow import Flow
from tts_ds.text.spoken import Normalizer
from tts_ds.train.callbacks import Callback
class Family(Flow): pass
class Words(Normalizer): pass
class Codec(Extractor): pass
class Hook(Callback): pass
"""
# How each command is given a folder of someone else's, which stands where THEIRS does.
USES = {
    "inspect": ["SHARDS --run THEIRS"],
    "doctor": ["RECIPE run.dir=THEIRS --no-trial", "finetune finetune.source=THEIRS data.path=SHARDS --no-trial"],
    "train": [
        "RECIPE run.dir=THEIRS",
        "RECIPE run.dir=OUT run.branch_from=THEIRS",
        "finetune run.dir=OUT finetune.source=THEIRS data.path=SHARDS",
    ],
    "status": ["THEIRS"],
    "report": ["THEIRS"],
    "audit": ["THEIRS --shards SHARDS"],
    "eval": ["THEIRS SHARDS"],
    "export": ["THEIRS OUT", "THEIRS OUT --average 1"],
    "synth": ["THEIRS --text one --out OUT.wav"],
    "serve": ["THEIRS --port 0"],
    "tokenize": ["THEIRS --text one"],
    "f5 export": ["THEIRS OUT"],
}
# These read a run's figures, and never its model.
IMPORT_NOTHING = ("status", "report")
# These open no run, checkpoint or bundle of tts_ds.
TAKE_NO_MODEL = ("demo", "segment", "prepare", "score", "encode", "f5 import", "templates")


def commands(parser, words=()):
    """Return the full name of each command that the parser has."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        return [" ".join(words)]
    return [name for word, own in groups[0].choices.items() for name in commands(own, (*words, word))]


def change(path, keys):
    path.write_text(json.dumps(config.merge(json.loads(path.read_text()), config.nested(keys))))


def plant(path, marker, code=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"open({str(marker)!r}, 'w').close()\n{code}")


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "imported"


@pytest.fixture
def theirs(tmp_path, marker, monkeypatch):
    """Makes a run or a bundle that holds the package `planted`, and names it by `keys`. It is on the path."""
    monkeypatch.setattr(code_guard, "_named_by_user", set())
    monkeypatch.setattr(sys, "path", list(sys.path))

    def make(kind, keys, is_on_path=True):
        folder = Path(shutil.copytree(STORED / kind, tmp_path / kind, symlinks=True))
        plant(folder / "planted/__init__.py", marker)
        plant(folder / "planted/code.py", marker, CODE)
        for name in ("bundle.json",) if kind == "bundle" else ("run.json", f"{CHECKPOINT}/state.json"):
            change(folder / name, keys)
        if kind == "run":
            sums = folder / CHECKPOINT / CHECKSUMS_FILE
            names = [line.split()[1] for line in sums.read_text().splitlines()]
            sums.write_text("".join(checksum_line(sums.with_name(name)) for name in names))
        if is_on_path:
            sys.path.insert(0, str(folder))
        return folder

    yield make
    for name in ("planted", "planted.code"):
        sys.modules.pop(name, None)


def test_every_command_is_either_walked_or_takes_no_model():
    assert sorted(commands(build_parser())) == sorted([*USES, *TAKE_NO_MODEL])


@pytest.mark.slow
def test_no_command_imports_what_came_with_a_run_a_checkpoint_or_a_bundle(theirs, marker, tmp_path):
    """The commands share one process, which is not this one, as they set up signals and process groups."""
    run = theirs("run", PLANTED["family"] | PLANTED["normaliser"])
    bundle = theirs("bundle", PLANTED["family"] | PLANTED["normaliser"])
    # A command that wants a run's own folder refuses the others for what they are.
    only_runs, no_bundles = ("run.dir=THEIRS",), ("--run", "run.branch_from", "--shards", "--average")
    for folder, given in [(run, [run, run / CHECKPOINT, run / "best"]), (bundle, [bundle])]:
        lines = []
        for name in set(commands(build_parser())) - set(TAKE_NO_MODEL):
            for use in USES[name]:
                for path in given:
                    if path != run and (name in IMPORT_NOTHING or any(word in use for word in only_runs)):
                        continue
                    if path == bundle and any(word in use for word in no_bundles):
                        continue
                    values = {"SHARDS": STORED / "shards", "RECIPE": "flow-tiny", "OUT": tmp_path / "out"}
                    words = f"{name} {use}".split()
                    for word, value in (values | {"THEIRS": path}).items():
                        words = [each.replace(word, str(value)) for each in words]
                    lines.append(words)
        done = command(sys.executable, __file__, json.dumps(lines), cwd=folder, PYTHONPATH=f"{folder}:{ROOT}")
        assert done.returncode == 0, done.stderr
        outcomes = json.loads(done.stdout.splitlines()[-1])
        for words, (status, said) in zip(lines, outcomes, strict=True):
            if words[0] in IMPORT_NOTHING:
                assert status == 0, (words, said)
            else:
                assert status == 2 and "whose code came with it" in " ".join(said.split()), (words, said)
        assert not marker.exists()


@pytest.mark.parametrize("role", PLANTED)
@pytest.mark.parametrize("is_on_path", [True, False])
def test_a_checkpoint_names_no_code_of_its_run(theirs, marker, monkeypatch, role, is_on_path):
    run = theirs("run", PLANTED[role], is_on_path)
    monkeypatch.chdir(run)
    for path in (run / CHECKPOINT, Path("best")):
        with pytest.raises(UserError, match=f"needs the {role} .* whose code came with it"):
            Checkpoint(path)
    assert not marker.exists()


def test_a_module_that_is_named_without_a_class_is_not_imported(theirs, marker):
    run = theirs("run", {"recipe.text.normalizer": "planted.code"})
    assert main(["tokenize", str(run), "--text", "one"]) == 2
    assert not marker.exists()


def test_a_resume_runs_a_callback_in_the_runs_folder_only_when_it_is_named(theirs, marker):
    hook = "callbacks.hook.class=planted.code:Hook"
    run = theirs("run", {"recipe.callbacks.hook.class": "planted.code:Hook"})
    with pytest.raises(UserError, match="needs the callback"):
        load_run_recipe("flow-tiny", [f"run.dir={run}"])
    assert load_run_recipe("flow-tiny", [f"run.dir={run}", "callbacks.hook.class="]).callbacks["hook"]["class"] == ""
    assert load_run_recipe("flow-tiny", [f"run.dir={run}", hook]).callbacks["hook"]["class"] == "planted.code:Hook"
    assert not marker.exists()


def test_a_branch_has_only_the_accounts_and_callbacks_that_it_names(theirs, tmp_path):
    shared = {"wandb.project": "ours", "wandb.name": "first", "callbacks.mine.class": "mine:Hook"}
    stored = shared | {
        "wandb.entity": "their-team",
        "wandb.recordings": True,
        "callbacks.hook.class": "planted.code:Hook",
    }
    run = theirs("run", {f"recipe.{key}": value for key, value in stored.items()})
    keys = [f"run.branch_from={run}", f"run.dir={tmp_path}/branch"]
    branch = load_run_recipe("flow-tiny", keys)
    assert (branch.wandb, branch.callbacks, branch.model["width"]) == (type(branch.wandb)(), {}, 8)

    # The parent was started from this very file, so none of its lines has changed.
    state = json.loads((run / CHECKPOINT / "state.json").read_text())
    state["given"] = {"shipped_name": "flow-tiny", "written": shared}
    (run / CHECKPOINT / "state.json").write_text(json.dumps(state))
    (tmp_path / "mine.yaml").write_text(json.dumps({"extends": "flow-tiny", **config.nested(shared)}))
    branch = load_run_recipe(str(tmp_path / "mine.yaml"), keys)
    assert (branch.wandb.project, branch.wandb.entity, branch.wandb.name) == ("ours", None, None)
    assert list(branch.callbacks) == ["mine"]


def test_a_module_start_leaves_the_working_folder_off_the_path(tmp_path, marker):
    for library in ("typing", "yaml", "argparse", "numpy", "sentencepiece"):
        plant(tmp_path / f"{library}.py", marker)
    done = command(sys.executable, "-m", "tts_ds", "inspect", STORED / "shards", cwd=tmp_path)
    assert done.returncode == 0 and not marker.exists(), done.stderr


@pytest.mark.slow
def test_ranks_import_a_callback_beside_the_recipe_and_no_library_from_there(tmp_path, marker, tone_shards):
    for library in ("tts_ds", "numpy", "torch", "deepspeed"):
        plant(tmp_path / f"{library}.py", marker)
    plant(tmp_path / "mine.py", tmp_path / "mine-imported", CODE)
    keys = [f"data.path={tone_shards}", "run.dir=run", "train.updates=1", "callbacks.hook.class=mine:Hook"]
    done = command("tts-ds", "train", TINY_FLOW, *keys, "--nproc", 2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "mine-imported").exists() and not marker.exists()


if __name__ == "__main__":
    import contextlib
    import io

    found = []
    for line in json.loads(sys.argv[1]):
        with contextlib.redirect_stderr(io.StringIO()) as output, contextlib.redirect_stdout(output):
            found.append((main(line), output.getvalue()))
    print(json.dumps(found))
