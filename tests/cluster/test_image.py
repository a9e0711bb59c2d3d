"""docker/Dockerfile. `make test-image` builds it on a Debian base made here, so no registry or engine is needed.

The base and the layers stay in STORE, so that a second build installs only tts_ds. Delete that folder to free its room.
"""

import ast
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name
from platformdirs import user_cache_path

from tests.evaluation.models import ASR
from tests.harness.jobs import last_update, losses_of
from tests.harness.machines import LAUNCH, checked, require, three_node_slurm
from tests.harness.ranks import ROOT, TINY_FLOW
from tests.support.declared import requirements
from tests.support.long_recordings import CORPORA, join, sentences
from tests.support.servers import wait_until
from tts_ds.data.format import scores
from tts_ds.data.format.index import Index
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines

pytestmark = pytest.mark.slow
DOCKERFILE = ROOT / "docker" / "Dockerfile"
EXTRAS = ("bigvgan", "eval", "f5", "lm", "s3", "segment")
STORE = user_cache_path("tts-ds-image-test")
BASE, IMAGE = "localhost/base", "localhost/tts-ds"
ALIGNER = "facebook/wav2vec2-base-960h"
# A run that goes on until it is stopped.
TRAINING = [TINY_FLOW, "train.updates=100000", "train.held_out_every=0"]
UPDATES = 10
STOP = f"train.stop_at={UPDATES}"


@pytest.mark.skipif(not shutil.which("hadolint"), reason="needs hadolint, which Debian does not have")
def test_the_dockerfile_passes_hadolint():
    checked("hadolint", DOCKERFILE)


def test_the_pins_satisfy_the_package():
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / "docker" / "requirements.txt").read_text(), re.MULTILINE))
    for needed in requirements(*EXTRAS):
        assert pins[canonicalize_name(needed.name)] in needed.specifier


def buildah(*words):
    options = ["--storage-driver=overlay", f"--root={STORE}/root", f"--runroot={STORE}/run"]
    return checked("buildah", *options, *words, timeout=3 * 3600, BUILDAH_ISOLATION="chroot").strip()


def make_base():
    """Make an image of this machine's Debian release, from the mirror and with the settings that its apt uses."""
    targets = ["apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)", "Label: Debian"]
    release, mirror = min(line.split() for line in checked(*targets).splitlines())
    container = buildah("from", "scratch")
    root = Path(buildah("mount", container))
    checked("debootstrap", "--variant=minbase", release, root, mirror, timeout=1800)
    (root / "etc/apt/apt.conf.d/99host").write_text(checked("apt-config", "dump", "Acquire"))
    buildah("config", "--env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    buildah("commit", "--rm", container, BASE)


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


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    if not os.environ.get("TTS_DS_BUILD_IMAGE"):
        pytest.skip("takes several GB: `make test-image` runs it")
    require("buildah", "debootstrap", root=True)
    if BASE not in buildah("images", "--format={{.Name}}").split():
        make_base()
    options = ["--layers", "--pull-never", f"--build-arg=BASE={BASE}", *pip_mounts(tmp_path_factory.mktemp("pip"))]
    buildah("bud", *options, "-f", DOCKERFILE, "-t", IMAGE, ROOT)
    container = buildah("from", "--pull-never", IMAGE)
    yield container
    buildah("rm", container)


@pytest.fixture(scope="module")
def files_inside(container):
    return Path(buildah("mount", container))


@pytest.fixture(scope="module")
def models(container, tmp_path_factory):
    """Copy a recogniser and an aligner to /models, so that the container needs no network."""
    import transformers

    folder = tmp_path_factory.mktemp("models")
    for name, source, kind in (("asr", ASR, "AutoModelForSpeechSeq2Seq"), ("aligner", ALIGNER, "AutoModelForCTC")):
        getattr(transformers, kind).from_pretrained(source).save_pretrained(folder / name)
        transformers.AutoProcessor.from_pretrained(source).save_pretrained(folder / name)
    buildah("copy", "--chown=10001", container, folder, "/models")


@pytest.fixture(scope="module")
def losses_outside(tone_shards, tmp_path_factory):
    run = tmp_path_factory.mktemp("outside") / "run"
    checked(sys.executable, "-m", "tts_ds", "train", *TRAINING, f"data.path={tone_shards}", f"run.dir={run}", STOP)
    assert len(losses_of(run)) == UPDATES
    return dict(losses_of(run))


def inside(container, line):
    return buildah("run", container, "sh", "-c", f"OMP_NUM_THREADS=1 HF_HUB_OFFLINE=1 {line} 2>&1")


@pytest.mark.usefixtures("models")
def test_the_image_trains_and_evaluates_on_two_ranks_as_a_plain_user(
    container, files_inside, tone_shards, losses_outside
):
    buildah("copy", "--chown=10001", container, tone_shards, "/work/shards")
    buildah("copy", "--chown=10001", container, TINY_FLOW, "/work/recipe.yaml")
    assert inside(container, "id -un") == "trainer"
    keys = [*TRAINING[1:], "data.path=shards", "run.dir=run", STOP, f"eval.every={UPDATES}", "eval.asr=/models/asr"]
    log = inside(container, f"tts-ds train recipe.yaml {' '.join(keys)} --nproc 2")
    assert re.search("ranks: +2 on ", log)
    run = RunFolder(files_inside / "work/run")
    assert dict(losses_of(run.path)) == pytest.approx(losses_outside, rel=1e-4)
    (evaluation,) = read_lines(run.evaluations)
    assert {"wer", "mcd", "speaker_similarity", "mos"} <= evaluation["figures"].keys(), log


@pytest.mark.skipif(not (CORPORA / "sentences").is_dir(), reason="needs TTS_DS_CORPORA")
@pytest.mark.usefixtures("models")
def test_the_image_cuts_a_recording_and_scores_its_clips(container, files_inside, tmp_path):
    join(sentences("test")[:3], tmp_path / "book.flac")
    buildah("copy", "--chown=10001", container, tmp_path / "book.flac", "/work/recordings/book.flac")
    inside(container, "tts-ds segment recordings clips --asr /models/asr --aligner /models/aligner")
    inside(container, "tts-ds prepare clips book --held-out 0 --workers 1")
    inside(container, "tts-ds score book --asr /models/asr")
    assert {"mos", "wer"} <= scores.available(Index(files_inside / "work/book")).keys()


@pytest.mark.skipif(not shutil.which("apptainer"), reason="needs apptainer, which Debian 12 does not have")
def test_the_slurm_script_trains_pauses_and_goes_on_in_apptainer(files_inside, tone_shards, losses_outside, tmp_path):
    """Apptainer runs the image's files where they lie. Packing them into a .sif would take many minutes."""
    run, recipe = tmp_path / "run", shutil.copy(TINY_FLOW, tmp_path)
    settings = {
        "CONTAINER": "apptainer",
        "IMAGE": str(files_inside),
        "MOUNTS": f"{tmp_path}:{tmp_path},{tone_shards}:/shards",
        "MAX_RESTARTS": "0",
        # A .sif would have this from the image. Nothing of the checkout may be imported.
        "APPTAINERENV_PREPEND_PATH": "/opt/venv/bin",
        "PYTHONPATH": "",
        # As for a plain user. Root would ask for every capability.
        "APPTAINER_NO_PRIVS": "1",
    }
    two_nodes = ["--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=1", "--gres=none"]
    keys = [recipe, *TRAINING[1:], "data.path=/shards", f"run.dir={run}"]
    (tmp_path / "slurm").mkdir()
    with three_node_slurm(tmp_path / "slurm") as slurm:
        job = slurm.submit(*two_nodes, LAUNCH / "slurm-train.sh", *keys, cwd=tmp_path, **settings)
        log = tmp_path / f"tts-ds-{job}.log"
        wait_until(lambda: last_update(run) >= 2 or not slurm.state(job), 600)
        assert slurm.state(job), log.read_text()
        slurm.run("scancel", "--batch", "--signal=USR1", job)
        slurm.wait_for(job, "PENDING")
        assert f"got SIGUSR1, so the run saved after update {last_update(run)}." in log.read_text()
        slurm.update(job, "StartTime=now+3")
        goal = max(UPDATES, last_update(run) + 1)
        wait_until(lambda: last_update(run) >= goal or not slurm.state(job), 600)
        slurm.run("scancel", job)
        slurm.wait_for(job)
    assert re.search("ranks: +2 on .*resuming:|resuming:.*ranks: +2 on ", log.read_text(), re.DOTALL)
    assert dict(losses_of(run)[:UPDATES]) == pytest.approx(losses_outside, rel=1e-4)
