"""A key that can have no effect is refused."""

import pytest

from tts_ds.config.idle_keys import refuse_idle_keys
from tts_ds.config.load import load_recipe, shipped_recipes
from tts_ds.errors import UserError


@pytest.mark.parametrize(
    ("key", "idle_with", "useful_with"),
    [
        ("optimizer.decay_updates=5", ["optimizer.schedule=cosine"], ["optimizer.schedule=wsd"]),
        ("optimizer.final_share=0.1", ["optimizer.schedule=constant"], ["optimizer.schedule=cosine"]),
        ("optimizer.momentum=0.8", [], ["optimizer.name=muon"]),
        ("text.vocabulary_size=99", [], ["text.kind=bpe"]),
        ("text.kind=bpe", ["text.tokenizer=mine.model"], []),
        ("data.temperature=2", ["data.path=a"], ["data.sources.a.path=a", "data.sources.b.path=b"]),
        ("wandb.recordings=true", [], ["wandb.project=speech"]),
        ("tensorboard.recordings=true", [], ["tensorboard.enabled=true"]),
    ],
)
def test_it_is_refused_unless_it_counts_or_a_stored_run_had_it(key, idle_with, useful_with):
    idle = load_recipe("flow-tiny", [key, *idle_with])
    with pytest.raises(UserError, match=f"{key.partition('=')[0]} is .* no effect"):
        refuse_idle_keys(idle, None)
    refuse_idle_keys(idle, idle)
    refuse_idle_keys(load_recipe("flow-tiny", [key, *useful_with]), None)


def test_the_command_line_may_set_aside_what_a_recipe_chose(tmp_path):
    keys = "optimizer: {name: muon, momentum: 0.8}\nwandb: {project: speech, entity: team}"
    (tmp_path / "mine.yaml").write_text(f"extends: flow-tiny\n{keys}")
    for name in (tmp_path / "mine.yaml", *shipped_recipes()):
        refuse_idle_keys(load_recipe(name, ["optimizer.name=adamw", "wandb.project="]), None)
    with pytest.raises(UserError, match=r"optimizer\.momentum"):
        refuse_idle_keys(load_recipe(tmp_path / "mine.yaml", ["optimizer.name=adamw", "optimizer.momentum=0.5"]), None)
