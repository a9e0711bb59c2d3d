"""docker/Dockerfile. `make test-image` builds it on a Debian base made here, so no registry or engine is needed."""

import ast
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.jobs import losses_of
from tests.machines import checked, require
from tests.ranks import ROOT, TINY_FLOW

pytestmark = pytest.mark.slow
DOCKERFILE = ROOT / "docker" / "Dockerfile"


@pytest.mark.skipif(not shutil.which("hadolint"), reason="needs hadolint, which Debian does not have")
def test_the_dockerfile_passes_hadolint():
    checked("hadolint", DOCKERFILE)


def test_the_pins_satisfy_the_package():
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / "docker" / "requirements.txt").read_text(), re.MULTILINE))
    # Not the installed metadata, which can be older than setup.py.
    nodes = ast.walk(ast.parse((ROOT / "setup.py").read_text()))
    given = {node.arg: node.value for node in nodes if isinstance(node, ast.keyword)}
    extras = {
        key.value: own for key, own in zip(given["extras_require"].keys, given["extras_require"].values, strict=True)
    }
    wanted = [
        each for node in (given["install_requires"], extras["s3"], extras["lm"]) for each in ast.literal_eval(node)
    ]
    for needed in map(Requirement, wanted):
        assert pins[needed.name] in needed.specifier


@pytest.fixture
def buildah(tmp_path):
    require("buildah", "debootstrap", root=True)
    store = tmp_path / "store"
    options = ["--storage-driver=vfs", f"--root={store}/root", f"--runroot={store}/run"]
    yield lambda *words: checked("buildah", *options, *words, timeout=3600, BUILDAH_ISOLATION="chroot").strip()
    shutil.rmtree(store, ignore_errors=True)


def make_base(buildah):
    """This machine's Debian release, from the mirror and with the settings that its apt uses."""
    targets = ["apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)", "Label: Debian"]
    release, mirror = min(line.split() for line in checked(*targets).splitlines())
    container = buildah("from", "scratch")
    root = Path(buildah("mount", container))
    checked("debootstrap", "--variant=minbase", release, root, mirror, timeout=1800)
    (root / "etc/apt/apt.conf.d/99host").write_text(checked("apt-config", "dump", "Acquire"))
    buildah("config", "--env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    buildah("commit", "--rm", container, "localhost/base")
    return "localhost/base"


def pip_mounts(folder):
    """Lends the build this machine's pip settings and the local files they name. None stays in the image."""
    listed = (line.partition("=") for line in checked(sys.executable, "-m", "pip", "config", "list").splitlines())
    settings = {key.rpartition(".")[2]: ast.literal_eval(value) for key, _, value in listed}
    mounts = {"/etc/pip.conf": folder / "pip.conf"}
    if certificates := settings.get("cert"):
        # Not in its usual place, which apt writes to.
        settings["cert"] = "/etc/pip.pem"
        mounts["/etc/pip.pem"] = certificates
    for word in " ".join(value for key, value in settings.items() if key not in ("cert", "cache-dir")).split():
        path = Path(word.removeprefix("file://"))
        if path.is_absolute() and path.exists():
            # An index links to files beside it.
            path = path.parent if path.name == "simple" else path
            mounts[path] = path
    (folder / "pip.conf").write_text(
        "[global]\n" + "".join(f"{k} = {' '.join(v.split())}\n" for k, v in settings.items())
    )
    return [f"--volume={outside}:{inside}:ro" for inside, outside in mounts.items()]


@pytest.mark.skipif(not os.environ.get("TTS_DS_BUILD_IMAGE"), reason="takes several GB: `make test-image` runs it")
def test_the_image_trains_on_two_ranks_as_a_plain_user(buildah, tone_shards, tmp_path):
    base = f"--build-arg=BASE={make_base(buildah)}"
    buildah("bud", "--pull-never", base, *pip_mounts(tmp_path), "-f", DOCKERFILE, "-t", "localhost/tts-ds", ROOT)
    container = buildah("from", "--pull-never", "localhost/tts-ds")
    buildah("copy", "--chown=10001", container, tone_shards, "/work/shards")
    buildah("copy", "--chown=10001", container, TINY_FLOW, "/work/recipe.yaml")

    assert buildah("run", container, "id", "-un") == "trainer"
    train = "tts-ds train recipe.yaml data.path=shards run.dir=run --nproc 2 2>&1"
    assert re.search("ranks: +2 on ", buildah("run", container, "sh", "-c", train))
    inside = losses_of(Path(buildah("mount", container)) / "work/run")
    checked(sys.executable, "-m", "tts_ds", "train", TINY_FLOW, f"data.path={tone_shards}", f"run.dir={tmp_path}/run")
    assert len(inside) == 10
    assert dict(inside) == pytest.approx(dict(losses_of(tmp_path / "run")), rel=1e-4)
