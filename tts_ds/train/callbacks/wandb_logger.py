"""Logs to Weights & Biases from a separate process, as W&B's code would hold up rank 0 and with it all ranks."""

import signal
import subprocess
import sys

from tts_ds.config.schema import WandbConfig
from tts_ds.distributed.launcher import STOP_SIGNALS
from tts_ds.train import wandb_worker
from tts_ds.train.callbacks.base import Logger, UpdateResult
from tts_ds.utils.startup import python_command


class WandbLogger(Logger):
    """Starts and stops the process that sends the run's logs to W&B. A failure turns W&B off until the next start."""

    def __init__(self, settings: WandbConfig) -> None:
        self._settings, self._is_wanted = settings, bool(settings.project)
        self._worker: subprocess.Popen[str] | None = None

    def on_phase_start(self) -> None:
        if not (self._is_wanted and self.trainer.world.is_main):
            return
        self._is_wanted = False
        argv = [*python_command(), "-m", wandb_worker.__name__, str(self.trainer.run.path), str(self.trainer.update)]
        # The worker inherits the mask, so a scheduler's warning cannot end it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            # Its own session has no terminal to prompt on, and a Ctrl-C there leaves it time to finish.
            pipe = subprocess.PIPE
            self._worker = subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
        except OSError as error:
            self.trainer.world.warn(f"W&B is off until the next start, because its process did not start ({error}).")
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def log(self, result: UpdateResult) -> None:
        if self._worker and self._worker.poll() is not None:
            self.close()

    def close(self) -> None:
        worker, self._worker, seconds = self._worker, None, self._settings.timeout_seconds
        if not worker:
            return
        try:
            cause = worker.communicate("" if sys.exception() else "finished", min(seconds, 1e6))[0]
        except subprocess.TimeoutExpired:
            wandb_worker.kill_with_descendants(worker.pid)
            cause = f"it did not finish within wandb.timeout_seconds ({seconds:g})"
        if status := worker.wait():
            cause = cause.rstrip(".") or f"its process ended with status {status}"
            self.trainer.world.warn(
                f"W&B is off until the next start, because {cause}. "
                f"Training does not need it, and {self.trainer.run.metrics} has every update. "
                "Without a login or a network, set wandb.mode=offline."
            )
