"""A torch and a torchaudio that cannot work together."""

import sys

import pytest

from tests.harness.ranks import ROOT, TINY_FLOW, command
from tts_ds.doctor.checks.install import unloadable
from tts_ds.utils.torch_pair import install_advice


@pytest.fixture
def broken(tmp_path):
    """Return a folder with a torchaudio that fails as 2.11.1 does beside torch 2.11."""
    (tmp_path / "torchaudio.py").write_text("raise OSError('undefined symbol: torch_exception_get_what')")
    return tmp_path


@pytest.mark.parametrize(
    ("torch", "advice"),
    [
        ("2.11.0", "`pip install torch==2.11.0 torchaudio==2.11.0`."),
        ("2.14.0", "`pip install torch==2.14.0 torchaudio==2.11.1`."),
        ("2.13.0+cpu", "`pip install torch==2.13.0+cpu torchaudio==2.11.0` with the `--index-url`"),
        ("2.9.1", "`pip install torch==2.14.1 torchaudio==2.11.1`."),
        (None, "`pip install torch==2.14.1 torchaudio==2.11.1`."),
    ],
)
def test_the_pair_to_install_keeps_a_torch_that_is_supported(torch, advice):
    assert install_advice(torch).startswith(advice)


def test_the_pair_that_is_advised_is_the_images():
    pins = (ROOT / "docker/requirements.txt").read_text().split()
    assert set(install_advice(None).strip("`.").split()[2:]) <= set(pins)


def test_doctor_names_the_pair(broken, monkeypatch):
    monkeypatch.syspath_prepend(broken)
    monkeypatch.delitem(sys.modules, "torchaudio", raising=False)
    (fault,) = unloadable(["torchaudio"])
    assert "undefined symbol" in fault and "pip install torch==" in fault


@pytest.mark.slow
def test_two_ranks_end_with_one_message(broken):
    done = command(sys.executable, "-m", "tts_ds", "train", TINY_FLOW, "--nproc", "2", PYTHONPATH=f"{broken}:{ROOT}")
    assert (done.returncode, done.stderr.count("pip install torch==")) == (2, 1), done.stderr
    assert "Traceback" not in done.stderr
