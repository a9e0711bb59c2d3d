"""A rank that trains a toy, resumes it, and notes the files that it opened and the timeouts of its groups."""

import gc
import json
import shutil
import sys
from pathlib import Path

import torch.distributed as dist

from tests.harness.ranks import TOY
from tts_ds.config.schema import ClusterConfig
from tts_ds.distributed.launcher import exit_after
from tts_ds.distributed.rendezvous import join_world
from tts_ds.runs import checkpoint
from tts_ds.runs.stored_keys import load_run_recipe
from tts_ds.train.run import train

STAGES = ("zero0", "zero1", "zero2", "zero3")
STALL_SECONDS = 4321


def copy_before_last_update(whole, copy, indexed):
    """The first release wrote no index."""
    shutil.copytree(whole, copy, ignore=shutil.ignore_patterns("update-00000004"))
    folder = copy / "checkpoints/update-00000003"
    state, sums = folder / checkpoint.STATE_FILE, folder / checkpoint.CHECKSUMS_FILE
    state.write_text(json.dumps({k: v for k, v in json.loads(state.read_text()).items() if indexed or k != "slices"}))
    sums.write_text("".join([*sums.read_text().splitlines(keepends=True)[:-1], checkpoint.checksum_line(state)]))


def main(shards, folder):
    opened, files, real_open = [], {}, checkpoint.safe_open
    checkpoint.safe_open = lambda path, **options: opened.append(path.name) or real_open(path, **options)
    with join_world(ClusterConfig(stall_seconds=STALL_SECONDS)) as world:

        def run(name, *keys):
            gc.freeze()
            opened.clear()
            common = [f"data.path={shards}", f"run.dir={folder / name}", "train.updates=4", "checkpoint.every=1"]
            train(load_run_recipe(TOY, [*common, *keys]), world)
            files[name] = sorted(set(opened))

        for stage in STAGES:
            run(stage, f"train.deepspeed={stage}")
            if world.is_main:
                copy_before_last_update(folder / stage, folder / f"{stage}-resumed", indexed=stage != "zero2")
            world.gather(None)
            run(f"{stage}-resumed")
        groups = dist.distributed_c10d._world.pg_map
        timeouts = [group._get_backend(world.device).options._timeout.total_seconds() for group in groups]
        (folder / f"rank-{world.rank}.json").write_text(json.dumps({"files": files, "timeouts": timeouts}))
    return 0


if __name__ == "__main__":
    exit_after(lambda: main(sys.argv[1], Path(sys.argv[2])))
