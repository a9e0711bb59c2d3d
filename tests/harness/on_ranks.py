"""Calls a test module's function on real ranks, with their `World` as its first argument."""

import gc
import importlib
import json
import sys
import tempfile
from pathlib import Path

from tests.harness.ranks import command, rank_arguments


def on_ranks(ranks, function, *arguments, gpu=False):
    """The first rank's result. It and the arguments travel as JSON."""
    with tempfile.NamedTemporaryFile("r") as out:
        words = rank_arguments(__name__, out.name, function.__module__, function.__name__, json.dumps(arguments))
        script = f"from tts_ds.distributed.launcher import run_ranks; exit(run_ranks({words!r}, {ranks}))"
        done = command(sys.executable, "-c", script, timeout=900, gpu=gpu)
        assert done.returncode == 0, done.stderr[-8000:]
        return json.load(out)


def main(out, module, name, arguments):
    from tts_ds.distributed.rendezvous import join_world
    from tts_ds.train.engine.internals import import_deepspeed

    with join_world() as world:
        import_deepspeed(world)
        function = getattr(importlib.import_module(module), name)
        # DeepSpeed collects garbage several times as it starts, and the imports are most of what it would scan.
        gc.freeze()
        result = function(world, *json.loads(arguments))
        if world.is_main:
            Path(out).write_text(json.dumps(result))
    return 0


if __name__ == "__main__":
    from tts_ds.distributed.launcher import exit_after

    exit_after(lambda: main(*sys.argv[1:]))
