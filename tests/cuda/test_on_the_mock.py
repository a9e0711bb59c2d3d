"""Runs tests that are marked gpu on the mock of CUDA, in a process of their own."""

import os
import re
import sys

import pytest

from tests.cuda.library import missing_tools
from tests.harness.ranks import ROOT, command

# The others need compiled kernels to give values, or several ranks.
SELECTIONS = {
    "training": ["tests/cuda/test_training.py"],
    "the rest": [
        "tests/cuda/test_commands.py",
        "tests/cuda/test_graphs.py",
        "tests/cuda/test_mistakes.py",
        "tests/nn/test_attention.py",
        "tests/test_batch.py",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SELECTIONS)
def test_the_cuda_path(name, tmp_path):
    if missing := missing_tools():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"the mock of CUDA needs {missing}")
    options = ["-m", "gpu", "-q", f"--basetemp={tmp_path / 'inner'}", "-p", "no:cacheprovider"]
    done = command(
        sys.executable, "-m", "tests.cuda", "-m", "pytest", *options, *SELECTIONS[name], cwd=ROOT, timeout=1500
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-4000:]
    # A mock that failed to show its GPU would have every test skipped.
    assert re.search(r"\d+ passed", done.stdout) and "needs a CUDA device" not in done.stdout
