"""What a command settles before it loads torch."""

import pytest

from tts_ds.cli import main
from tts_ds.utils import startup


@pytest.mark.parametrize(
    ("chosen", "spins"), [({}, "300"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, None)]
)
def test_threads_spin_briefly_unless_the_user_has_chosen(monkeypatch, chosen, spins):
    monkeypatch.setattr(startup.os, "environ", dict(chosen))
    with pytest.raises(SystemExit):
        main(["--help"])
    assert startup.os.environ.get("GOMP_SPINCOUNT") == spins
