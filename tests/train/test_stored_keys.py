"""On a resume, keys that are not given stay as saved."""

import json

import pytest

from tts_ds.errors import UserError
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.stored_keys import load_run_recipe
from tts_ds.train.start.folder import write_description
from tts_ds.train.start.kind import Start


@pytest.fixture
def start(tmp_path):
    """Records a start as the trainer does, and returns its recipe."""
    run = RunFolder(tmp_path / "run")

    def started(name, *keys):
        recipe = load_run_recipe(str(name), [f"run.dir={run.path}", *keys])
        run.checkpoint(1).mkdir(parents=True, exist_ok=True)
        write_description(Start("new", run), recipe, recipe)
        return recipe

    return started


@pytest.fixture
def mine(tmp_path):
    def write(content):
        (tmp_path / "mine.yaml").write_text(f"extends: flow-tiny\n{content}")
        return tmp_path / "mine.yaml"

    return write


def test_keys_from_the_command_line_outlast_it_but_for_those_of_one_start(start):
    lasting = ["data.path=shards", "checkpoint.keep=100", "optimizer.learning_rate=1e-5", "data.languages=en,de"]
    start("flow-tiny", *lasting, "train.stop_at=8", "cluster.device=cpu", "run.allow_data_change=true")
    recipe = start("flow-tiny", "train.updates=9")
    assert (recipe.checkpoint.keep, recipe.optimizer.learning_rate, recipe.data.languages) == (100, 1e-5, ("en", "de"))
    assert (recipe.train.stop_at, recipe.cluster.device, recipe.run.allow_data_change) == (None, "auto", False)
    assert start("flow-tiny", "data.languages=").train.updates == 9
    assert start("flow-tiny").data.languages == ()


def test_an_edit_of_the_recipe_counts_and_an_unedited_line_does_not(start, mine):
    start(mine("train.updates: 10\ncheckpoint.keep: 5"), "checkpoint.keep=100", "train.updates=11")
    recipe = start(mine("train.updates: 20\ncheckpoint.keep: 5"))
    assert (recipe.train.updates, recipe.checkpoint.keep) == (20, 100)


def test_another_shipped_recipe_counts(start):
    assert start("flow-tiny").model != start("flow-small").model


def test_sources_stay_until_they_are_dropped(start, mine):
    start("flow-tiny", "data.path=first")
    assert not start("flow-tiny", "data.sources.a.path=one", "data.sources.b.path=two").data.path
    assert list(start("flow-tiny", "data.sources.c.path=three").data.sources) == ["a", "b", "c"]
    with pytest.raises(UserError, match=r"data\.sources\.b\.path= to drop it"):
        start("flow-tiny", "data.sources.a.path=one", "run.allow_data_change=true")
    assert list(start("flow-tiny", "data.sources.b.path=").data.sources) == ["a", "c"]
    start(mine("data.sources: {a.path: one, c.path: three}"))
    assert list(start(mine("data.sources: {a.path: one}")).data.sources) == ["a"]
    assert not start("flow-tiny", "data.path=first").data.sources


def test_a_run_of_format_1_asks_once_where_its_file_and_its_last_start_differ(start, mine, tmp_path):
    recipe = start(mine("checkpoint.keep: 5\noptimizer.learning_rate: 1e-3"), "checkpoint.keep=100")
    (tmp_path / "run/run.json").write_text(json.dumps({"version": 1, "recipe": recipe.to_dict()}))
    with pytest.raises(
        UserError, match=r"once\.\n  checkpoint.keep=5 in the file, and checkpoint.keep=100 in the run$"
    ):
        start(tmp_path / "mine.yaml")
    start(tmp_path / "mine.yaml", "checkpoint.keep=100")
    assert start(tmp_path / "mine.yaml").checkpoint.keep == 100


def test_a_job_waits_for_as_long_as_a_read_is_tried(start):
    assert start("flow-tiny", "data.retry_seconds=3600").cluster.stall_seconds == 4200


def test_a_removed_key_is_dropped_from_a_stored_run_and_refused_from_the_user(start, tmp_path):
    first = start("flow-tiny")
    described = json.loads((tmp_path / "run/run.json").read_text())
    described["recipe"]["checkpoint"]["spare_memory"] = 0.0
    (tmp_path / "run/run.json").write_text(json.dumps(described))
    assert start("flow-tiny") == first
    with pytest.raises(UserError, match="spare_memory is no longer a recipe key"):
        start("flow-tiny", "checkpoint.spare_memory=0")
