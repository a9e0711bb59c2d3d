"""What the monitor adds to a 10,000-update run of flow-small at its defaults, from the cost of a probe and an update.

    python benchmarks/monitor_cost.py [CORPUS] [--work DIR]

Both are timed in one process, in CPU seconds, at a quarter of their size, and scaled up. That counts a probe's fixed
costs, such as its samples, four times.
"""

import argparse
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

from corpora import rows_of, shards_of

from tts_ds.data.prepare import PrepareOptions
from tts_ds.monitor.timing import is_due
from tts_ds.recipes import load_recipe
from tts_ds.rendezvous import join_world
from tts_ds.train.job import open_job
from tts_ds.train.learner import Learner
from tts_ds.train.lock import RunLock
from tts_ds.train.recorder import Recorder
from tts_ds.train.update import begin_update, run_update
from tts_ds.train.watch import Watch

UPDATES = 10_000
SCALE = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", nargs="?", default="spanish", choices=["digits", "russian", "spanish", "english"])
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    work = arguments.work or Path(tempfile.mkdtemp(prefix="monitor-cost-"))
    shards = shards_of(rows_of(arguments.corpus, work), work / arguments.corpus, PrepareOptions(held_out=64, workers=1))
    shipped = load_recipe("flow-small")
    keys = [f"data.path={shards}", f"run.dir={tempfile.mkdtemp(dir=work)}"]
    keys += [
        f"data.batch_seconds={shipped.data.batch_seconds / SCALE}",
        f"monitor.clips={shipped.monitor.clips // SCALE}",
    ]
    with join_world() as world:
        job = open_job(load_recipe("flow-small", keys), world)
        with closing(Learner(job, None)) as learner, closing(Recorder(job, UPDATES, RunLock(job.run))) as recorder:
            recorder.begin_phase(learner, 0)
            share, start = job.loader.share(1), time.process_time()
            run_update(learner, begin_update(learner, share, {}))
            update = (time.process_time() - start) * shipped.data.batch_seconds / share.seconds
            start = time.process_time()
            assert Watch(job).after_update(learner, 1, is_last=True).reading
            probe = (time.process_time() - start) * SCALE
    probes = sum(map(is_due, range(1, UPDATES + 1)))
    cost = probes * probe / (UPDATES * update)
    print(json.dumps({"update_seconds": update, "probe_seconds": probe, "probes": probes, "share_of_run": cost}))


if __name__ == "__main__":
    main()
