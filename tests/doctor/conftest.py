import shutil

import pytest

from tests.harness.ranks import TINY_FLOW


@pytest.fixture
def shards(tone_shards, tmp_path):
    """A copy, to be damaged."""
    return shutil.copytree(tone_shards, tmp_path / "shards")


@pytest.fixture
def examined(shards):
    from tts_ds.doctor.run import Options, examine

    def run(*keys, recipe=TINY_FLOW, trial=False, **options):
        return examine(recipe, [f"data.path={shards}", *keys], Options(trial=trial, **options))

    return run
