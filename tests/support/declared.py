"""What setup.py declares. The installed metadata can be older."""

import runpy
from unittest.mock import patch

from packaging.requirements import Requirement

from tests.harness.ranks import ROOT


def requirements(*extras):
    """Return the package's requirements, with those of some extras."""
    with patch("setuptools.setup") as setup:
        runpy.run_path(str(ROOT / "setup.py"))
    given = setup.call_args.kwargs
    lines = [*given["install_requires"], *(line for extra in extras for line in given["extras_require"][extra])]
    return [Requirement(line) for line in lines]
