from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest

from tts_ds import config
from tts_ds.config.load import load_recipe, shipped_recipes
from tts_ds.config.schema import Recipe
from tts_ds.errors import UserError
from tts_ds.models import parse_model


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_load_and_survive_being_stored(name):
    recipe = load_recipe(name)
    # `finetune` takes its model from its source.
    assert name == "finetune" or parse_model(recipe.model)[0].__name__.lower().startswith(name.partition("-")[0])
    assert config.parse(Recipe, recipe.to_dict()) == recipe


def test_values_take_the_type_of_their_key():
    keys = [
        "run.dir=007",
        "data.path=a=b: [c]",
        "optimizer.learning_rate=1e-4",
        "train.updates=1.2e6",
        "train.stop_at=",
    ]
    recipe = load_recipe("flow-tiny", keys)
    assert (recipe.run.dir, recipe.data.path) == ("007", "a=b: [c]")
    assert (recipe.optimizer.learning_rate, recipe.train.updates, recipe.train.stop_at) == (1e-4, 1_200_000, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_extends_another_and_arguments_win(tmp_path, encoding):
    (tmp_path / "base.yaml").write_text("extends: flow-tiny\ntrain:\n  seed: 3\n  updates: 7\ndata:\n")
    (tmp_path / "mine.yaml").write_text("extends: base.yaml\r\ntrain.updates: 8\r\nrun:\r\n  dir: é\r\n", encoding)
    recipe = load_recipe(tmp_path / "mine.yaml", ["train.seed=4"])
    assert (recipe.train.seed, recipe.train.updates, recipe.run.dir, recipe.audio.n_mels) == (4, 8, "é", 48)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.update=5", "Did you mean train.updates?"),
        ("trian.seed=5", "trian.seed is not a recipe key. Did you mean train.seed?"),
        ("train.lr=1", "Did you mean optimizer.learning_rate?"),
        ("batch_seconds=5", "Did you mean data.batch_seconds?"),
        ("train.width=5", "Did you mean model.width?"),
        ("model.alignmet=filler", "Did you mean model.alignment?"),
        ("model.family=flwo", "Did you mean flow?"),
        ("model.family=os:getcwd", "not a subclass of tts_ds.contract.TrainableModel"),
        ("train.precision=bf61", "Did you mean bf16?"),
        ("train.updates=many", "Set it to a whole number"),
        ("train.updates=2.5", "Set it to a whole number"),
        ("train.updates=0", "at least 1"),
        ("optimizer.learning_rate=nan", "Set it to a number"),
        ("train=3", "is a section"),
        ("train.updates", "is not KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_with_its_fix(override, message):
    with pytest.raises(UserError) as failure:
        parse_model(load_recipe("flow-tiny", [override]).model)
    assert message in str(failure.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  seed: 1\ntrain:\n  updates: 2\n", "second time on line 3"),
        ("train:\n\tseed: 1\n", "cannot be read as YAML"),
        ("- a\n", "not a recipe"),
        ("extends: mine.yaml\n", "extends itself"),
        ("extends: flow-tyni\n", "Did you mean flow-tiny"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe(tmp_path / "mine.yaml")


def test_a_familys_keys_may_be_lists_paths_and_unions():
    @dataclass
    class Keys:
        sizes: list[int] = field(default_factory=list)
        table: Path | None = None
        rates: tuple[float, ...] = config.bounded((1.0,), above=0)
        mode: Literal["auto"] | int = "auto"

    typed = {"sizes": "1, 2", "table": "a/b", "rates": "[0.5,1e-2]", "mode": "3"}
    assert config.parse(Keys, typed) == Keys([1, 2], Path("a/b"), (0.5, 0.01), 3)
    for value, message in [("1,0", r"model.rates\[1\] .* above 0"), ("", "model.rates is empty")]:
        with pytest.raises(UserError, match=message):
            config.parse(Keys, {"rates": value}, "model")


def test_a_familys_keys_may_have_any_type_and_an_error_names_the_key_alone():
    @dataclass
    class Keys:
        span: range = range(2)
        sizes: tuple[int] = (1,)
        mode: int | Literal["auto"] = 1

    assert config.parse(Keys, {"sizes": "3,4"}) == Keys(sizes=(3, 4))
    with pytest.raises(UserError, match=r"^model\.mode is 'x'"):
        config.parse(Keys, {"mode": "x"}, "model")
