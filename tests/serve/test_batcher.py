import queue
from contextlib import closing

import pytest

from tests.inference.test_streaming import LONG, synthesizer_of
from tts_ds.contract import SpeakOptions
from tts_ds.serve.batcher import Batcher, Order


@pytest.fixture
def speaking(monkeypatch):
    """Return a function that speaks texts which all wait together, and the seeds of each batch that the model gets."""
    synthesizer, batches = synthesizer_of("flow"), []
    speak = synthesizer.model.speak_requests

    def watched(requests, *rest):
        batches.append([request.seed for request in requests])
        if 13 in batches[-1]:
            raise RuntimeError("unlucky")
        return speak(requests, *rest)

    monkeypatch.setattr(synthesizer.model, "speak_requests", watched)

    def run(texts, leaving=None):
        results, ends = {seed: [] for seed in texts}, queue.Queue()

        def order_of(seed):
            def deliver(result):
                results[seed].append(result)
                order.is_dropped |= seed == leaving
                if order.is_dropped or result[1]:
                    ends.put(seed)

            utterance = synthesizer.utterance(texts[seed], seed=seed, starts_short=True)
            return (order := Order(synthesizer.begin(utterance, SpeakOptions()), deliver))

        with closing(Batcher(synthesizer.renderer())) as batcher:
            with batcher._changed:
                for seed in texts:
                    batcher.add(order_of(seed))
            for _ in texts:
                ends.get(timeout=60)
        return results

    return run, batches


def test_waiting_orders_share_batches_and_one_that_is_dropped_gets_no_more_work(speaking):
    run, batches = speaking
    results = run({1: LONG, 2: "one", 3: LONG}, leaving=3)
    assert batches == [[1, 2, 3], [1], [1]]
    assert [is_last for _, is_last in results[1]] == [False, False, True]


def test_one_failing_order_does_not_take_its_batch_with_it(speaking):
    run, batches = speaking
    results = run({1: "one", 13: "two", 2: "three"})
    assert batches == [[1, 13, 2], [1], [13], [2]]
    assert isinstance(results[13][0], RuntimeError) and len(results[1][0][0]) and len(results[2][0][0])
