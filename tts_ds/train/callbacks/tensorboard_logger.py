"""Logs a run to TensorBoard's event files, in RUN/tensorboard."""

from contextlib import suppress
from typing import Any

import numpy as np
import soundfile
from PIL import Image

from tts_ds import config
from tts_ds.config.schema import TensorBoardConfig
from tts_ds.monitor import sample_folder
from tts_ds.monitor.results import VERDICT_LEVELS, Probe
from tts_ds.runs.redact import shown_reading
from tts_ds.train.callbacks.base import Logger, UpdateResult
from tts_ds.utils.imports import require_extra


class TensorBoardLogger(Logger):
    """Writes each update's numbers, and the monitor's measurements and speech samples, as TensorBoard events."""

    def __init__(self, settings: TensorBoardConfig) -> None:
        require_extra("tensorboard", "tensorboard", "tensorboard.enabled")
        self._settings = settings
        self._writer: Any = None

    def log(self, result: UpdateResult) -> None:
        from torch.utils.tensorboard import SummaryWriter

        update, numbers = self.trainer.update, dict(result.metrics)
        # TensorBoard hides what earlier starts logged from this update on. A full queue would hold up training.
        self._writer = self._writer or SummaryWriter(self.trainer.run.tensorboard, purge_step=update, max_queue=10_000)
        if result.probe:
            found = {
                "verdict_level": VERDICT_LEVELS[result.probe.verdict.state],
                **shown_reading(result.probe.to_line()["reading"] or {}),
            }
            numbers |= config.flatten(found, "monitor")
            self._log_samples(result.probe)
        for name, value in numbers.items():
            if isinstance(value, int | float):
                self._writer.add_scalar(name, value, update)

    def close(self) -> None:
        with suppress(OSError):
            if self._writer:
                self._writer.close()

    def _log_samples(self, probe: Probe) -> None:
        for sample in sample_folder.read(self.trainer.run, probe.update):
            for path in sample.files(self._settings.recordings):
                tag = f"samples/{path.stem}"
                if path.suffix == ".wav":
                    samples, rate = soundfile.read(path, dtype="float32")
                    self._writer.add_audio(tag, samples, probe.update, rate)
                else:
                    with Image.open(path) as picture:
                        self._writer.add_image(tag, np.asarray(picture.convert("RGB")), probe.update, dataformats="HWC")
