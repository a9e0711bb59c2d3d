"""Describes the machine that the kit runs on, and starts a step's programs there."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parents[2]
# After an interrupt, pytest takes a moment to write what it has.
GRACE_SECONDS = 10
_DESCRIBE = """
import json, os, platform, torch
found = {"python": platform.python_version(), "torch": torch.__version__, "cores": len(os.sched_getaffinity(0))}
try:
    torch.cuda.init()
    found["gpus"] = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
except Exception as error:
    found |= {"gpus": [], "no_gpu": str(error).partition(". Please")[0].rstrip(".")}
print(json.dumps(found))
"""


class KitError(Exception):
    """A failure of the kit whose message needs no traceback."""


@dataclass(frozen=True)
class Node:
    machine: dict[str, Any]
    work: Path
    environment: dict[str, str]

    @property
    def is_rehearsal(self) -> bool:
        return not self.machine["gpus"]


def find_node(work: Path, on_cpu: bool) -> Node:
    def before(variable: str, *folders: Path) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))

    environment = os.environ | {
        "PYTHONPATH": before("PYTHONPATH", KIT, work / "site"),
        "PATH": before("PATH", work / "site/bin", Path(sys.executable).parent),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "TTS_DS_GPU_TESTS_ON_CPU": str(int(on_cpu)),
        **({"CUDA_VISIBLE_DEVICES": ""} if on_cpu else {}),
    }
    machine = json.loads(_output([sys.executable, "-c", _DESCRIBE], environment, "Set PYTHON to one that has torch."))
    cause = machine.pop("no_gpu", "it counts none")
    if not machine["gpus"] and not on_cpu:
        raise KitError(f"torch can use no GPU here: {cause}. To rehearse the kit on the CPU, at tiny sizes, add --cpu.")
    if machine["gpus"]:
        with suppress(OSError, KitError):
            query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
            machine["driver"] = _output(query, environment, "")
    return Node(machine, work, environment)


def install_wheels(node: Node) -> None:
    """Install the kit's wheels into the work folder, so that the node's own packages stay as they are."""
    if wheels := sorted(KIT.glob("wheels/*.whl")):
        words = ["install", "--no-index", "--no-deps", "--no-compile", "--target", node.work / "site", *wheels]
        version = node.machine["python"].rpartition(".")[0]
        fix = f"If they are for another Python, write the kit with `make gpu-kit NODE_PYTHON={version}`."
        _output([sys.executable, "-m", "pip", *words], node.environment, fix)


def _output(words: list[Any], environment: dict[str, str], fix: str) -> str:
    """Run a command, and return the last line that it prints."""
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise KitError(f"{words[0]} failed: {_last_line(done.stderr)}. {fix}")
    return _last_line(done.stdout)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].rstrip(".")


@dataclass
class Step:
    """A running step of the kit, with its deadline, figures and problems. Its `folder` becomes a zip file."""

    node: Node
    folder: Path
    deadline: float
    figures: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def python(self, name: str, *words: object, fine: tuple[int, ...] = (0,), seconds: float | None = None) -> str:
        return self.run(name, sys.executable, *words, fine=fine, seconds=seconds)

    def run(self, name: str, *words: object, fine: tuple[int, ...] = (0,), seconds: float | None = None) -> str:
        """Run a command, and return its output, which NAME.log keeps too.

        It is stopped after `seconds`, or at the step's deadline. A status that is not in `fine` is an error.
        """
        seconds = min(seconds or self.seconds_left, self.seconds_left)
        if seconds <= 0:
            raise KitError(f"No time was left for {name}.")
        print(f"  {name}", flush=True)
        log = self.folder / f"{name}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                list(map(str, words)), cwd=KIT, env=self.node.environment, start_new_session=True,
                stdin=subprocess.DEVNULL, stdout=file, stderr=file,
            )  # fmt: skip
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise KitError(f"{name} was stopped after {seconds:.0f} s. See {log.name}.") from None
        finally:
            _end(process)
        printed = log.read_text(encoding="utf-8", errors="replace")
        if status not in fine:
            # The results may be lost with the node, and the console kept.
            print(printed[-2000:], file=sys.stderr)
            raise KitError(f"{name} ended with status {status}. See {log.name}.")
        return printed

    @contextmanager
    def going_on(self) -> Iterator[None]:
        """Note a failure within this context as a problem of the step, and go on after it."""
        try:
            yield
        except Exception as error:
            self.problems.append(str(error) if isinstance(error, KitError) else f"{type(error).__name__}: {error}")


def _end(process: subprocess.Popen[bytes]) -> None:
    """End a process with all that it started, as a rank that is left would hold its GPU."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
