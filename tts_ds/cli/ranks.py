"""`--nproc`, for the commands that can start several ranks."""

import argparse

from tts_ds.errors import UserError


def add_nproc(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--nproc", type=int, metavar="N", help="ranks on this machine (default: one for each GPU, or 1)"
    )


def ranks_to_start(nproc: int | None) -> int:
    if nproc is None:
        import torch

        from tts_ds.distributed import started_by_a_launcher

        return 1 if started_by_a_launcher() else max(1, torch.cuda.device_count())
    if nproc < 1:
        raise UserError(f"--nproc is {nproc}. Set it to 1 or more.")
    return nproc
