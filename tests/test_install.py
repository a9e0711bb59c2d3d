"""What a lean install has, and says."""

import logging
import os
import sys

import pytest
import torch

from tests.harness.ranks import ROOT, TINY_FLOW
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.text.f5_vocab import F5Vocabulary
from tts_ds.text.front_end import FrontEnd
from tts_ds.train.start.build import build_context
from tts_ds.utils.console import log


def test_templates_are_copied_ready_to_run_and_never_over_others(tmp_path):
    assert main(["templates", str(tmp_path)]) == 0
    for path in [*ROOT.glob("launch/*"), *ROOT.glob("ds_configs/*")]:
        assert (tmp_path / path.relative_to(ROOT)).read_bytes() == path.read_bytes()
    assert os.access(tmp_path / "launch/node.sh", os.X_OK)
    (tmp_path / "launch/node.sh").write_text("edited")
    assert main(["templates", str(tmp_path)]) == 2
    assert (tmp_path / "launch/node.sh").read_text() == "edited"


@pytest.mark.parametrize("missing", ["rjieba", "pypinyin"])
def test_a_recipe_that_needs_an_extra_says_so_before_it_trains(tone_shards, tmp_path, monkeypatch, missing):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f5").write_bytes(F5Vocabulary(list(" abcdefgh")).stored())
    recipe = load_recipe(TINY_FLOW, [f"data.path={tone_shards}", "run.dir=run", "text.tokenizer=f5"])
    world = World(0, 1, torch.device("cpu"), "gloo", torch.distributed.HashStore())
    build_context(recipe, world)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(UserError, match=r"pip install '\.\[f5\]'"):
        build_context(recipe, world)


def test_a_program_can_catch_a_warning(monkeypatch, caplog, capsys):
    # As in a program that only imports tts_ds.
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    front_end = FrontEnd(normalizer="standard")
    FrontEnd.stored(TextConfig(), front_end.state() | {"text_libraries": "babel 1"})
    ((name, level, message),) = caplog.record_tuples
    assert (name, level, "babel 1" in message, capsys.readouterr().err) == ("tts_ds", logging.WARNING, True, "")
