"""A family that goes wrong once it is under an engine, as DOCTOR_FAULT says."""

import os
import signal
import sys

import torch

from tts_ds.models.flow import Flow


class Faulty(Flow):
    def losses(self, part, batch, step, handover):
        print("a family may print")
        fault = os.environ["DOCTOR_FAULT"]
        if fault == "always raise":
            raise ValueError("the family broke")
        # Only a trial has real clips.
        if any(clip.source for clip in batch.clips):
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if fault == "allocate":
                torch.empty(1 << 60, dtype=torch.uint8)
            if fault == "crash":
                print("last words", file=sys.stderr, flush=True)
                os._exit(7)
        return super().losses(part, batch, step, handover)
