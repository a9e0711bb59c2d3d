"""The other end of `ranks.train_all`."""

import contextlib
import gc
import io
import json
import sys
from pathlib import Path

import torch

from tts_ds.config.load import given_keys
from tts_ds.distributed.launcher import exit_after
from tts_ds.distributed.rendezvous import join_world
from tts_ds.errors import ExplainedError
from tts_ds.runs.stored_keys import load_run_recipe
from tts_ds.train.engine.internals import import_deepspeed
from tts_ds.train.run import train


def compiler_of(rank, overrides):
    """Takes out a last word such as `compilers=aot_eager,`: each rank's backend, or nothing to run it uncompiled."""
    if not overrides[-1].startswith("compilers="):
        return {}
    backend = overrides.pop().partition("=")[2].split(",")[rank]
    return {"force_backend": backend} if backend else {"stance": "force_eager"}


def main(listing):
    results = []
    with join_world() as world:
        # DeepSpeed refuses fp16 on most CPUs for being slow. Its loss scaling works there all the same.
        import_deepspeed(world).get_accelerator().is_fp16_supported = lambda: True
        for name, *overrides in json.loads(listing.read_text()):
            # DeepSpeed collects garbage several times as it starts, and the imports are most of what it would scan.
            gc.freeze()
            stance = compiler_of(world.rank, overrides)
            folder = given_keys(name, overrides).by_key()["run.dir"]
            print("running", *overrides, file=sys.stderr)
            error, status = None, 0
            with contextlib.redirect_stderr(io.StringIO()) as log, torch.compiler.set_stance(**stance):
                try:
                    train(load_run_recipe(name, overrides), world)
                except ExplainedError as failure:
                    error, status = str(failure), failure.exit_status
            results.append((folder, error, status, "".join(world.gather(log.getvalue()))))
        if world.is_main:
            listing.with_suffix(".out").write_text(json.dumps(results))
    return 0


if __name__ == "__main__":
    exit_after(lambda: main(Path(sys.argv[1])))
