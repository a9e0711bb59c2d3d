"""A shipped recipe learns real speech well enough for a recogniser. A falling loss alone does not show that."""

import json
import subprocess
import sys

import pytest

from tests.harness.ranks import ROOT
from tests.support.long_recordings import CORPORA


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(not (CORPORA / "digit_strings.py").is_file(), reason="needs TTS_DS_CORPORA")
def test_gradtts_tiny_says_digits_in_its_default_voice(tmp_path):
    # Without blanks between its tokens, the recipe's loss falls as well, and nine words in ten are wrong.
    keys = ["train.updates=600", "train.ema_decay=0.98", "train.compile=false", "monitor.enabled=false"]
    flags = ["--seed", "1", "--test", "16", "--nproc", "1", "--work", tmp_path]
    command = [sys.executable, "-m", "benchmarks.quality.digit_test", "gradtts-tiny", *keys, *flags]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout, done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["wer"] < 0.4
