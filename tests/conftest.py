import contextlib
import io
import os
import shutil

import pytest

from tests.harness.ranks import GPU_TESTS_ON_CPU, WHOLE_MATRICES
from tests.support.tones import write_tone_corpus
from tts_ds.utils.console import log_to_stderr

log_to_stderr()
# Tests run side by side, and start ranks of their own.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not WHOLE_MATRICES:
        pytest.skip("takes minutes, so only `make test-all` runs it")
    if item.get_closest_marker("gpu") and not GPU_TESTS_ON_CPU:
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture
def gpu_device():
    import torch

    return torch.device("cpu" if GPU_TESTS_ON_CPU else "cuda")


@pytest.fixture(scope="session")
def tone_shards(tmp_path_factory):
    """48 short clips in three shards, two of them held out: fewer than the ranks of some tests."""
    from tts_ds.data.prepare import PrepareOptions, prepare

    folder = tmp_path_factory.mktemp("tones")
    prepare(
        write_tone_corpus(folder / "corpus"), folder / "shards", PrepareOptions(held_out=2, workers=1, shard_clips=16)
    )
    return folder / "shards"


@pytest.fixture(scope="session")
def coded_shards(tone_shards, tmp_path_factory):
    """The same, encoded, and then without their audio."""
    from tests.codecs import TONE_CODEC
    from tts_ds.cli import main

    shards = shutil.copytree(tone_shards, tmp_path_factory.mktemp("codes") / "shards")
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["encode", str(shards), "--codec", TONE_CODEC, "--nproc", "1"]) == 0
    for tar in shards.glob("*.tar"):
        tar.unlink()
    return shards


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    from tests.support.hub import local_hub

    with local_hub(tmp_path_factory.mktemp("hub"), monkeypatch) as server:
        yield server
