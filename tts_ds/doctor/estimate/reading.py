"""Times the reading and the decoding of a few of a run's clips on this machine."""

import time
from dataclasses import replace
from typing import NamedTuple

from tts_ds.data.loading.fetch import Damage, SpanReader
from tts_ds.doctor.estimate.workload import first_update
from tts_ds.doctor.results import Findings, counted
from tts_ds.errors import ExplainedError
from tts_ds.train.start.context import TrainingContext

_TIMED_CLIPS, _RETRY_SECONDS = 16, 15


class ReadCost(NamedTuple):
    """The time to read and to decode one second of audio, and the bytes in which it is stored."""

    read_seconds: float
    decode_seconds: float
    stored_bytes: float


def measure_reading(findings: Findings, context: TrainingContext) -> ReadCost | None:
    """Return the cost of reading a few clips without a cache. A first decoding, which loads libraries, is not timed."""
    loader, data = context.loader, context.recipe.data
    data = replace(data, retry_seconds=min(data.retry_seconds, _RETRY_SECONDS), cache_gigabytes=0)
    reader = loader.reader.including(set())
    reader.spans = SpanReader(loader.sampler.sources, data, reader.spans.indexes)
    sampled = loader.sampler.update(first_update(context))[:_TIMED_CLIPS]
    try:
        started = time.perf_counter()
        spans, reading = reader.spans.read(sampled), time.perf_counter() - started
        reader.read_whole(sampled)
        started = time.process_time()
        reader.read_whole(sampled)
    except ExplainedError:
        findings.assume("the loader and the storage keep up; their clips could not all be read")
        return None
    audio, decoding = int(sampled.milliseconds.sum()) / 1000, max(1e-6, time.process_time() - started)
    findings.measure(f"loader: a core here decodes {audio / decoding:,.0f} times real time")
    findings.measure(f"storage: one reader here got {counted(len(spans), 'clip')} in {1000 * reading:.3g} ms")
    stored = sum(len(span) for span in spans if not isinstance(span, Damage))
    return ReadCost(reading / audio, decoding / audio, stored / audio)
