"""Measures the network's bandwidth, for `doctor --network-gbits`.

Start it as the ranks of a job: `srun python -m tts_ds.doctor.link`.
"""

import time

import torch

from tts_ds.distributed.launcher import exit_after, rank_parser
from tts_ds.distributed.rendezvous import join_world
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.utils.console import exit_status

# Messages grow from the smallest number of elements to the largest, until one takes long enough to hide its latency.
_SMALLEST, _LARGEST, _LONG_ENOUGH_SECONDS = 2**18, 2**26, 0.3
_ROUNDS = 3


def bus_gigabits(world: World) -> float:
    """Time an all-reduce among the ranks, and return its bus bandwidth in gigabits a second.

    As in NVIDIA's nccl-tests, that is the rate that each link of a ring must carry to be as fast.
    """

    def timed(elements: int) -> float:
        values = torch.zeros(elements, device=world.device)
        world.gather(None)
        started = time.perf_counter()
        world.sum_(values)[0].item()
        return max(world.gather(time.perf_counter() - started))

    elements = _SMALLEST
    timed(elements)
    while timed(elements) < _LONG_ENOUGH_SECONDS and elements < _LARGEST:
        elements *= 4
    seconds = sorted(timed(elements) for _ in range(_ROUNDS))[_ROUNDS // 2]
    return 2 * (1 - 1 / world.size) * elements * 32 / 1e9 / seconds


def main() -> None:
    rank_parser("tts_ds.doctor.link").parse_args()
    with join_world() as world:
        if world.size == 1:
            raise UserError(
                "One rank has no network to measure. Start this with srun or deepspeed, on two nodes or more."
            )
        gigabits = bus_gigabits(world)
        if world.is_main:
            print(f"--network-gbits {gigabits:.3g}")


if __name__ == "__main__":
    exit_after(lambda: exit_status(main))
