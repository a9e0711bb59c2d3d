"""Sixteen clients at once against `tts-ds serve`, of which some leave half-way and some send bad requests.

    TTS_DS_CORPORA=DIR python -m benchmarks.proofs.server_load BUNDLE [--minutes 10]

One client first asks for each text alone. Every later answer must be that one within rounding, and every bad request
must be refused in OpenAI's shape. The last line is JSON, and the status is 1 if an answer was wrong or lost.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import psutil

from benchmarks.common.corpora import sentence_rows
from tests.serve.server import running_server

CLIENTS, TEXTS, RATE = 16, 24, 16_000
# The error of an answer may have this share of its amplitude.
ROUNDING = 0.02
BAD = ({"input": "x" * 5000}, {"input": " "}, {"voice": "nobody"}, {"speed": 9}, {"extra_body": {"ref_audio": "a.wav"}})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    sentences = [text for _, text in sentence_rows("test")]
    texts = [" ".join(sentences[4 * number : 4 * number + 1 + number % 4]) for number in range(TEXTS)]
    usual = {"model": "tts-1", "voice": "alloy", "response_format": "pcm", "extra_body": {"sample_rate": RATE}}
    with running_server(arguments.bundle) as (url, process):
        speech = openai.OpenAI(base_url=f"{url}v1", api_key="none", max_retries=0).audio.speech

        def samples_of(text: str) -> np.ndarray:
            return np.frombuffer(speech.create(input=text, **usual).content, np.int16).astype(np.float32)

        alone, start = [samples_of(text) for text in texts], time.monotonic()
        speed_alone = sum(len(samples_of(text)) for text in texts) / RATE / (time.monotonic() - start)
        end, errors = time.monotonic() + 60 * arguments.minutes, [0.0]

        def client(seed: int) -> Counter[str]:
            draw, counts = random.Random(seed), Counter[str]()
            while time.monotonic() < end:
                kind, number = draw.random(), draw.randrange(TEXTS)
                try:
                    if kind < 0.1:
                        speech.create(**{"input": texts[number], **usual, **draw.choice(BAD)})
                        counts["wrong"] += 1
                    elif kind < 0.2:
                        with speech.with_streaming_response.create(input=" ".join(texts[:12]), **usual) as response:
                            next(response.iter_bytes())
                        counts["left"] += 1
                    else:
                        found, wanted = samples_of(texts[number]), alone[number]
                        errors.append(np.std(found - wanted) / np.std(wanted) if len(found) == len(wanted) else 1.0)
                        counts.update({"right" if errors[-1] < ROUNDING else "wrong": 1, "samples": len(found)})
                except openai.BadRequestError as error:
                    counts["refused" if kind < 0.1 and error.body["message"] else "wrong"] += 1
                except openai.OpenAIError:
                    counts["lost"] += 1
            return counts

        with ThreadPoolExecutor(CLIENTS) as pool:
            results, megabytes = [pool.submit(client, seed) for seed in range(CLIENTS)], []
            for _ in range(10):
                time.sleep(6 * arguments.minutes)
                megabytes.append(psutil.Process(process.pid).memory_info().rss >> 20)
        counts = sum((result.result() for result in results), Counter())
    speeds = {
        "one client": round(speed_alone, 1),
        "all": round(counts.pop("samples") / RATE / 60 / arguments.minutes, 1),
    }
    print(
        json.dumps({**counts, "worst error": float(max(errors)), "seconds of audio a second": speeds, "MB": megabytes})
    )
    return 1 if counts["wrong"] or counts["lost"] else 0


if __name__ == "__main__":
    sys.exit(main())
