"""Follows a run's files, and sends the lines after UPDATE to W&B: `python -m tts_ds.train.wandb_worker RUN UPDATE`.

The process ends when its standard input closes. That input is empty if the trainer failed. If the process itself
fails, it writes the cause to its standard output.

RUN/wandb.json holds {"version": 1, "id": ...}: the W&B run that a resumed job goes on with.
"""

import json
import os
import select
import sys
import threading
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from tts_ds import config
from tts_ds.config.schema import WandbConfig
from tts_ds.monitor import sample_folder
from tts_ds.monitor.results import VERDICT_LEVELS
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import Follower
from tts_ds.runs.redact import Redactor, shown_keys, shown_reading
from tts_ds.utils.files import write_atomically

FORMAT_VERSION = 1
_POLL_SECONDS = 1.0
# W&B gets this fraction of the timeout, so that it can name the cause and close its files before it is killed.
_WANDB_SHARE = 0.8


def kill_with_descendants(pid: int) -> None:
    """Kill a process and all that it started. Killing its group would miss W&B's service, which leaves the group."""
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.Error):
                process.kill()


class Worker:
    """The process that relays a run's metrics, the monitor's results and speech samples to Weights & Biases."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._cause, self._console = run, os.dup(1), os.dup(2)
        recipe = json.loads(run.description.read_bytes())["recipe"]
        self._settings = config.parse(WandbConfig, recipe["wandb"])
        self._keys = config.flatten(recipe)
        self._redactor = Redactor(self._keys)

    def serve(self, after: int) -> None:
        """Send W&B the lines of the updates later than `after`, until the trainer ends. A failure ends this process."""
        try:
            (self._run.path / "wandb").mkdir(exist_ok=True)
            with (self._run.path / "wandb" / "worker.log").open("ab") as log:
                for descriptor in (1, 2):
                    os.dup2(log.fileno(), descriptor)
            self._relay(after)
        except Exception as error:
            traceback.print_exc()
            self._fail(f"it raised {type(error).__name__}: {error}")

    def _relay(self, after: int) -> None:
        import wandb

        with self._deadline("start"):
            remote = self._start(wandb)
        os.write(self._console, os.fsencode(f"W&B:        {remote.url or f'offline, in {self._run.path}/wandb'}\n"))
        metrics, monitor, has_ended = Follower(self._run.metrics), Follower(self._run.monitor), False
        probes: dict[int, Any] = {}
        while not has_ended:
            has_ended = bool(select.select([sys.stdin], [], [], _POLL_SECONDS)[0])
            for line in (line for line in metrics if line["update"] > after):
                probes |= {probe["update"]: probe for probe in monitor}
                with self._deadline("take an update"):
                    self._log(wandb, remote, line, probes.pop(line["update"], None))
        with self._deadline("finish"):
            remote.finish(exit_code := int(not sys.stdin.read()))
            wandb.teardown(exit_code)

    def _start(self, wandb: Any) -> Any:
        settings, patience = self._settings, _WANDB_SHARE * self._settings.timeout_seconds
        remote = wandb.init(
            project=settings.project,
            entity=settings.entity,
            name=settings.name or self._run.path.resolve().name,
            mode=settings.mode,
            id=self._run_id(),
            resume="allow",
            dir=self._run.path.resolve(),
            config=config.nested(shown_keys(self._keys)),
            allow_val_change=True,
            settings=wandb.Settings(
                console="off",
                save_code=False,
                # These would send the run's folder, the command line, the git remote and the installed packages.
                x_disable_meta=True,
                disable_git=True,
                x_save_requirements=False,
                init_timeout=patience,
                finish_timeout=patience,
                finish_timeout_raises=True,
            ),
        )
        # W&B's own step may only rise, and a resume from an older checkpoint goes back.
        remote.define_metric("update")
        remote.define_metric("*", step_metric="update")
        return remote

    def _run_id(self) -> str:
        """Return the id of the run in W&B, and create one at the first start."""
        path = self._run.path / "wandb.json"
        if not path.exists():
            write_atomically(path, json.dumps({"version": FORMAT_VERSION, "id": uuid.uuid4().hex[:16]}))
        try:
            return str(json.loads(path.read_bytes())["id"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged. Restore it, or remove it to start another W&B run") from error

    def _log(self, wandb: Any, remote: Any, line: dict[str, Any], probe: dict[str, Any] | None) -> None:
        """Send one update's metrics, with any measurements and speech samples from the monitor, and raise alerts."""
        update, media = line["update"], {}
        if line.get("eval/worse_since") == update:
            best = f"The best checkpoint is that of update {line['eval/best_update']}."
            remote.alert(f"Getting worse at update {update}", best, level="ERROR")
        if probe:
            verdict, state = probe["verdict"], probe["verdict"]["state"]
            words = {"verdict": state, "cause": verdict["cause"] or "", "summary": verdict["summary"]}
            reading = config.flatten(shown_reading(probe["reading"] or {}))
            # The level is for a chart, which cannot plot words.
            found = {**words, "verdict_level": VERDICT_LEVELS[state], **reading}
            line = line | {f"monitor/{name}": value for name, value in found.items()}
            if state == "not_learning" and verdict["since"] == update:
                sentences = [verdict["summary"], f"What to do: {verdict['advice']}", *verdict["evidence"]]
                text = "\n".join(map(self._redactor.sentence, sentences))
                remote.alert(f"Not learning at update {update}: {verdict['cause']}"[:64], text[:4096], level="ERROR")
            media = self._media(wandb, update)
        numbers = {name: value for name, value in line.items() if isinstance(value, int | float)}
        texts = {name: self._redactor.sentence(value) for name, value in line.items() if isinstance(value, str)}
        remote.log(numbers | texts | media)

    def _media(self, wandb: Any, update: int) -> dict[str, Any]:
        """Return the monitor's speech samples by name.

        Recordings and transcripts are included only with wandb.recordings.
        """
        media, with_recordings = {}, self._settings.recordings
        for sample in sample_folder.read(self._run, update):
            parts = [sample.group, sample.text] if with_recordings else [sample.group]
            caption = ": ".join(filter(None, parts)) or None
            for path in sample.files(with_recordings):
                # A damaged sample costs nothing but itself.
                with suppress(OSError, ValueError, wandb.Error):
                    kind = wandb.Audio if path.suffix == ".wav" else wandb.Image
                    media[f"samples/{path.stem}"] = kind(str(path), caption=caption)
        return media

    @contextmanager
    def _deadline(self, task: str) -> Iterator[None]:
        """End this process if the block takes too long, so that it cannot hang on after its trainer was killed."""
        seconds = self._settings.timeout_seconds
        cause = f"it did not {task} within wandb.timeout_seconds ({seconds:g})"
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._fail, [cause])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _fail(self, cause: str) -> None:
        """Tell the trainer the cause of a failure, and kill this process with W&B's service."""
        with suppress(OSError):
            os.write(self._cause, " ".join(cause.split())[:2000].encode("ascii", "backslashreplace"))
        kill_with_descendants(os.getpid())


if __name__ == "__main__":
    Worker(RunFolder(sys.argv[1])).serve(int(sys.argv[2]))
