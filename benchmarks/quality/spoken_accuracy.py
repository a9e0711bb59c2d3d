"""Measures how often the normaliser is silently wrong, on 100 sentences with numbers in each of six languages.

    python -m benchmarks.quality.spoken_accuracy [--normalizer standard|nemo]

`spoken_sentences/LANGUAGE.tsv` has a sentence, a tab, and its accepted spoken forms parted by " | ". A model wrote and
labelled them after the rules were frozen, without seeing the rules. A reading that differs from every label in more
than case, spaces and punctuation has a model-labelled verdict in `spoken_sentences/verdicts.tsv`:

    right   another way in which a reader says it
    partly  the spans are right, and an abbreviation, a sign or a Roman numeral outside them stays as written
    form    an unsure span has the wrong gender, case or style, and keeps its value
    wrong   a sure span is misread, or an unsure one loses or changes its value: this is "silently wrong"

A reading that has no verdict is printed, and the status is 2. It is 1 if a language has 1% or more silently wrong.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from tts_ds.text import spoken
from tts_ds.text.front_end import FrontEnd

FOLDER = Path(__file__).parent / "spoken_sentences"
LANGUAGES = ("en", "de", "es", "fr", "ru", "zh")
COLUMNS = ("read", "left", "refused", "as labelled", "right", "partly", "form", "wrong")


def rows_of(name: str) -> list[list[str]]:
    return [line.split("\t") for line in (FOLDER / name).read_text(encoding="utf-8").splitlines() if line]


def letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold().replace("ё", "е")))


def tally(language: str, normalizer: str, verdicts: dict[tuple[str, str], str]) -> Counter[str]:
    """Count the sentences by what becomes of them, and those that synthesis takes by their verdict."""
    front_end = FrontEnd(normalizer=normalizer, purpose=spoken.Purpose.SPEAKING)
    counts: Counter[str] = Counter()
    for sentence, labels in rows_of(f"{language}.tsv"):
        reading = front_end.reading(sentence, language)
        counts["all"] += 1
        if reading.objection():
            counts["refused"] += 1
            continue
        counts["read" if reading.is_sure else "left"] += 1
        if letters(reading.text) in map(letters, labels.split(" | ")):
            counts["as labelled"] += 1
        elif verdict := verdicts.get((language, reading.text)):
            counts[verdict] += 1
        else:
            counts["unjudged"] += 1
            spans = "; ".join(f"{span.written} ({span.verdict})" for span in reading.spans)
            print(f"{language}\t{reading.text}\t{spans}\t{labels}")
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--normalizer", default=spoken.STANDARD)
    normalizer = parser.parse_args().normalizer
    verdicts = {(language, reading): verdict for language, verdict, reading in rows_of("verdicts.tsv")}
    tallies = {language: tally(language, normalizer, verdicts) for language in LANGUAGES}
    print("  " + "".join(f"{name:>13}" for name in COLUMNS))
    for language, counts in tallies.items():
        print(language + "".join(f"{counts[name] / counts['all']:>13.0%}" for name in COLUMNS))
    if any(counts["unjudged"] for counts in tallies.values()):
        return 2
    return int(any(counts["wrong"] >= 0.01 * counts["all"] for counts in tallies.values()))


if __name__ == "__main__":
    sys.exit(main())
