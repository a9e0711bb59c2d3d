"""Times the text normaliser against version 1 of its rules, side by side in one run.

    python -m benchmarks.speed.normalizer_speed

The sentences with numbers are those of `benchmarks/quality/spoken_sentences/`. Plain text is those without their
numbers, and in English the manual's own sentences. A ratio below 1 means that today's rules are faster. The status is 1
if plain text is over 5% slower in any language, which is more than the noise of a run.
"""

import re
import statistics
import sys
import time

from benchmarks.common.commits import ROOT
from tts_ds.text import spoken
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.spoken_1.grammars import by_grammar

LANGUAGES = ("en", "de", "es", "fr", "ru", "zh")
ROUNDS = 15
NOISE = 1.05


def plain_sentences() -> list[str]:
    pages = " ".join(page.read_text(encoding="utf-8") for page in sorted((ROOT / "docs/guides").glob("*.md")))
    return re.findall(r"(?<=\. )[A-Z][A-Za-z ,';-]{30,}\.", " ".join(pages.split()))


def sentences_of(language: str) -> list[str]:
    lines = (ROOT / "benchmarks/quality/spoken_sentences" / f"{language}.tsv").read_text(encoding="utf-8").splitlines()
    return [line.split("\t")[0] for line in lines]


def seconds(front_end: FrontEnd, texts: list[str], language: str) -> float:
    # A corpus seldom has a sentence twice, so no round may find the last one's answers.
    by_grammar.cache_clear()
    start = time.process_time()
    for text in texts:
        front_end.normalized(text, language)
    return time.process_time() - start


def compare(name: str, texts: list[str], language: str) -> float:
    """Print the time of each for a text, and return the median ratio of the new rules' to the old ones'."""
    old, new = (FrontEnd(normalizer=spoken.STANDARD, spoken_forms=version) for version in (1, spoken.VERSION))
    # The first round loads the rules.
    times = [(seconds(old, texts, language), seconds(new, texts, language)) for _ in range(ROUNDS + 1)][1:]
    ratio = statistics.median(after / before for before, after in times)
    before, after = (1e6 * statistics.median(side) / len(texts) for side in zip(*times, strict=True))
    print(f"{language} {name:<13}{len(texts):>5} texts {before:>8.1f} us before {after:>8.1f} us now  {ratio:.2f}")
    return ratio


def main() -> int:
    english, ratios = plain_sentences(), []
    for language in LANGUAGES:
        with_numbers = sentences_of(language)
        without_numbers = [re.sub(r"\S*\d\S*" if language != "zh" else r"\d", "", text) for text in with_numbers]
        ratios.append(compare("plain", english if language == "en" else without_numbers * 10, language))
        compare("with numbers", with_numbers, language)
    return int(max(ratios) > NOISE)


if __name__ == "__main__":
    sys.exit(main())
