"""A rank that ends while gloo's thread is waiting for the GIL, to free the tensor of the last collective."""

import atexit
import ctypes
import sys
import time

import torch
import torch.distributed as dist

from tts_ds.distributed.launcher import exit_after
from tts_ds.distributed.rendezvous import join_world


class LetsOtherThreadsRun:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)


def reduce_late(group):
    if group.rank():
        time.sleep(0.2)
    group.allreduce([torch.ones(1)])
    sys.setswitchinterval(100)
    # A PyDLL keeps the GIL.
    ctypes.PyDLL(None).sleep(1)


def main():
    sys.torn_down = LetsOtherThreadsRun()
    with join_world():
        # DeepSpeed keeps the group alive, and its threads with it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dist.group.WORLD))
        atexit.register(reduce_late, dist.group.WORLD)
    return 0


if __name__ == "__main__":
    exit_after(main)
