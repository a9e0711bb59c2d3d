"""Traces a few updates on the first rank for `train.profile`, and writes a table of where their time went."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from tts_ds.train.callbacks.base import Callback, UpdateResult

REGIONS = ("data", "forward", "backward", "optimizer", "EMA", "metrics")
# The first updates of a start compile kernels and fill the allocator's pools.
_WARM_UP_UPDATES = 10
_TRACED_UPDATES = 3
_OPERATIONS_SHOWN = 25


class Profiler(Callback):
    """Records a trace of three updates soon after the start, and writes it to RUN/profile."""

    def __init__(self, updates: range) -> None:
        """Choose which of this job's `updates` to trace. A short job has its last few traced."""
        self._traced = updates[: _WARM_UP_UPDATES + _TRACED_UPDATES][-_TRACED_UPDATES:]
        self._profile: profile | None = None

    def on_update_start(self) -> None:
        if self.trainer.update + 1 in self._traced[:1]:
            self._on_gpu = self.trainer.world.device.type == "cuda"
            with self._spared():
                activities = [ProfilerActivity.CPU]
                if self._on_gpu:
                    activities.append(ProfilerActivity.CUDA)
                started = profile(activities=activities)
                started.start()
                self._profile = started

    def on_update_end(self, result: UpdateResult) -> None:
        if self.trainer.update in self._traced[-1:]:
            self.close()

    def close(self) -> None:
        """Stop tracing and write what was traced, even if the run has ended early."""
        trace, self._profile = self._profile, None
        if trace:
            with self._spared():
                trace.stop()
                if self.trainer.update in self._traced:
                    self._write(trace, range(self._traced[0], self.trainer.update + 1))

    def _write(self, trace: profile, updates: range) -> None:
        stem = self.trainer.run.profile / f"updates-{updates[0]:08d}-{updates[-1]:08d}"
        stem.parent.mkdir(exist_ok=True)
        trace.export_chrome_trace(f"{stem}.trace.json.gz")
        stem.with_suffix(".txt").write_text(_table(trace, len(updates), self._on_gpu), encoding="utf-8")
        self.trainer.world.info(f"profile:    {stem}.txt, with the trace beside it")

    @contextmanager
    def _spared(self) -> Iterator[None]:
        """Turn any failure of the profiler into a warning, so that training goes on."""
        try:
            yield
        except Exception as error:
            self.trainer.world.warn(f"Profiling failed, and training goes on. {type(error).__name__}: {error}")


def _table(trace: profile, updates: int, on_gpu: bool) -> str:
    """Format a trace as two tables: the time of each region of an update, and that of the slowest operations."""
    events = trace.key_averages()
    on_host = {event.key: event for event in events if event.device_type == DeviceType.CPU}
    regions = [(name, on_host[name].cpu_time_total, on_host[name].count) for name in REGIONS if name in on_host]
    operations = [
        (event.key, event.self_device_time_total if on_gpu else event.self_cpu_time_total, event.count)
        for event in events
        # On a GPU the kernels alone, as the operations that launch them would count their time again.
        if not on_gpu or (event.device_type == DeviceType.CUDA and not event.is_user_annotation)
    ]
    operations.sort(key=lambda row: -row[1])
    sections = {"region, on the host": regions, "kernel" if on_gpu else "operation, without those it calls": operations}
    lines = [f"Rank 0, for each of {updates} updates."]
    for title, rows in sections.items():
        total = sum(microseconds for _, microseconds, _ in rows) or 1
        lines += ["", f"{'ms':>10} {'share':>6} {'calls':>8}  {title}"]
        lines += [
            f"{microseconds / 1000 / updates:10.2f} {microseconds / total:6.1%} {calls / updates:8.1f}  {name[:120]}"
            for name, microseconds, calls in rows[:_OPERATIONS_SHOWN]
        ]
    return "\n".join(lines) + "\n"
