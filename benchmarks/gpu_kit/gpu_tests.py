"""The kit's step `tests`, which runs the tests that are marked gpu."""

from pathlib import Path
from xml.etree import ElementTree

from benchmarks.gpu_kit.node import KIT, Step

_FAILURES_SHOWN = 10
# These load models from the hub, or from extras that the kit has no room for.
_NEED_A_NETWORK = [f"tests/cuda/test_commands.py::test_{command}" for command in ("eval", "score", "segment")]
# On a CPU the rest would take many minutes. Every file is still collected, which shows that it imports.
_REHEARSED = "draws_what_a_cpu_does or attention_and_its_gradient or on_gpus_it_follows_the_plain_loop"


def marked_files() -> list[Path]:
    """Return the test files that have a GPU test, with the trainer's first.

    They are named one by one, as some of the other files import what the node lacks.
    """
    files = [path for path in KIT.glob("tests/**/test_*.py") if "mark.gpu" in path.read_text(encoding="utf-8")]
    return sorted(files, key=lambda path: (not path.is_relative_to(KIT / "tests/train"), path))


def run_tests(step: Step) -> None:
    report = step.folder / "junit.xml"
    options: list[object] = ["-m", "gpu", "-v", "--continue-on-collection-errors"]
    options += [f"--deselect={name}" for name in _NEED_A_NETWORK]
    if step.node.is_rehearsal:
        options += ["-k", _REHEARSED]
    else:
        options += ["-n", min(4, step.node.machine["cores"]), "--dist", "loadfile"]
    options += ["--durations", 10, "-p", "no:cacheprovider", "--basetemp", step.node.work / "tests"]
    with step.going_on():
        step.python("pytest", "-m", "pytest", *options, "--junit-xml", report, *marked_files())
    tests: dict[str, list[str]] = {"passed": [], "failed": [], "skipped": []}
    # An interrupted test is listed without a name.
    for case in ElementTree.parse(report).iterfind(".//testcase[@name]"):
        marks = {child.tag for child in case}
        outcome = "failed" if marks & {"failure", "error"} else "skipped" if "skipped" in marks else "passed"
        tests[outcome].append(f"{case.get('classname')}::{case.get('name')}")
    step.figures |= tests | {"passed": len(tests["passed"])}
    step.problems += [f"{name} failed." for name in tests["failed"][:_FAILURES_SHOWN]]
    if not tests["passed"]:
        step.problems.append("No test passed.")
