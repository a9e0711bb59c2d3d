import shutil

import pytest

from tests.harness.ranks import TINY_FLOW


@pytest.fixture
def shards(tone_shards, tmp_path):
    """Return a copy of the shards, which a test may damage."""
    return shutil.copytree(tone_shards, tmp_path / "shards")


@pytest.fixture
def examined(shards):
    from tts_ds.doctor.run import DoctorOptions, examine

    def run(*keys, recipe=TINY_FLOW, trial=False, **options):
        return examine(recipe, [f"data.path={shards}", *keys], DoctorOptions(trial=trial, **options))

    return run
