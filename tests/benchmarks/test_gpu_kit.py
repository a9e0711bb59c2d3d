"""The kit's runner. Its steps are rehearsed by `run --cpu`, which takes too long for CI."""

import json
import os
import re
import sys
import time
import zipfile

import psutil
import pytest

from benchmarks.gpu_kit import __main__ as kit
from benchmarks.gpu_kit.node import KitError, Node
from benchmarks.gpu_kit.traces import covered
from tests.harness.ranks import ROOT, command
from tests.support.declared import requirements

MACHINE = {"python": "3.12.3", "torch": "2.11.0", "cores": 2, "gpus": []}


@pytest.fixture
def run_steps(tmp_path, tmp_path_factory):
    def run(steps, machine=MACHINE):
        node = Node(machine, tmp_path_factory.mktemp("work"), dict(os.environ))
        return kit.run_steps(steps, node, tmp_path, 540, time.monotonic())

    return run


def succeeds(step):
    step.figures["said"] = step.python("hello", "-c", "print('hello')")


def test_without_a_gpu_the_kit_refuses_and_names_the_flag(tmp_path):
    done = command(sys.executable, "-m", "benchmarks.gpu_kit", tmp_path / "results", cwd=ROOT)
    assert done.returncode == 2
    assert "no GPU" in done.stderr and "--cpu" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "results").exists()


def test_a_step_that_crashes_hangs_or_raises_does_not_stop_the_others(run_steps, tmp_path):
    child = tmp_path / "child"
    steps = {
        "crashes": lambda step: step.python("crash", "-c", "exit('the cause')"),
        "hangs": lambda step: step.run("hang", "sh", "-c", 'sleep 99 & echo $! > "$0"; wait', child, seconds=1),
        "raises": lambda step: 1 / 0,
        "succeeds": succeeds,
    }
    assert not run_steps(steps)
    found = json.loads((tmp_path / "results.json").read_text())["steps"]
    assert [step["outcome"] for step in found.values()] == ["failed", "failed", "failed", "passed"]
    assert found["succeeds"]["said"] == "hello\n"
    assert zipfile.Path(tmp_path / "crashes.zip", "crash.log").read_text() == "the cause\n"
    assert "hang was stopped after 1 s" in (tmp_path / "results.md").read_text()
    left = [process for process in psutil.process_iter(["status"]) if process.pid == int(child.read_text())]
    assert all(process.info["status"] == psutil.STATUS_ZOMBIE for process in left)


def test_steps_that_are_run_singly_add_up_but_not_across_machines(run_steps, tmp_path):
    assert run_steps({"first": succeeds}) and run_steps({"second": succeeds})
    with pytest.raises(KitError, match="another kit or machine"):
        run_steps({"first": succeeds}, MACHINE | {"gpus": ["H100"]})
    assert list(json.loads((tmp_path / "results.json").read_text())["steps"]) == ["first", "second"]


def test_the_kit_brings_what_the_package_needs_and_the_node_is_not_asked_for():
    """A rehearsal on a machine that has everything would not miss a wheel."""
    brought = re.findall(r"^[\w-]+", (ROOT / "benchmarks/gpu_kit/requirements.txt").read_text(), re.MULTILINE)
    needs = (ROOT / "docs/internals/gpu-kit.md").read_text().partition("## What the node needs")[2].partition("##")[0]
    with_torch_or_transformers = {"huggingface-hub", "jinja2", "packaging", "regex", "safetensors", "tqdm"}
    used_by_no_step = {"av", "ijson", "wandb"}
    at_hand = {*brought, *re.findall(r"[\w-]+", needs.lower()), *with_torch_or_transformers, *used_by_no_step}
    assert {each.name for each in requirements()} - at_hand == set()


def test_kernels_that_overlap_count_once():
    assert covered([(8, 9), (0, 4), (1, 2), (3, 5)]) == 6
