"""Summing up the measurements of single clips into the figures that the monitor reports."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.monitor.negatives import Transcript
from tts_ds.monitor.probes import AlignedClip, Pair
from tts_ds.monitor.results import AlignerResult, DurationResult, EmbeddingResult, Gap, Group

# More top folders than this, or very small ones, are speakers or chapters, not sources.
_MOST_FOLDERS = 4
# Only this many rows of the text embedding are measured. A pretrained one has 150,000,
# and its commonest tokens come first.
WATCHED_ROWS = 4096


def gap_of(pairs: Iterable[Pair]) -> Gap:
    """Return the relative rise in loss under wrong texts, with its standard error, from each clip's pair of losses."""
    if not (pairs := list(pairs)):
        return Gap(0.0, 1.0, 0)
    right, wrong = np.array(pairs).T
    scale = max(abs(right.mean()), 1e-12)
    value = (wrong - right).mean() / scale
    # A single clip says nothing about the spread.
    error = (wrong - right - value * right).std(ddof=1) / len(right) ** 0.5 / scale if len(right) > 1 else 1.0
    return Gap(float(value), float(error), len(right))


def aligner_result(owner: Literal["model", "monitor"], updates: int, clips: Sequence[AlignedClip]) -> AlignerResult:
    """Sum up an aligner's results on single clips."""
    durations = np.concatenate([clip.durations for clip in clips])
    predicted = np.concatenate([clip.predicted for clip in clips])
    return AlignerResult(
        owner=owner,
        updates=updates,
        gap=gap_of(clip.errors for clip in clips),
        duration_error=float(np.abs(predicted - durations).mean()),
        duration_baseline=float(np.abs(durations.mean() - durations).mean()),
        squeezed_tokens=float((durations <= 1).mean()),
        longest_token_share=float(sum(max(clip.durations) for clip in clips) / durations.sum()),
        wins=float(np.mean([clip.wins for clip in clips])),
    )


def duration_result(clips: Sequence[AlignedClip]) -> DurationResult:
    """Compare the durations that a model predicts with those that its aligner finds.

    The correlation is of logarithms, because pauses are long. It leaves out each text's ends, which hold its silence.
    """
    ratio = sum(sum(clip.predicted) for clip in clips) / max(1, sum(sum(clip.durations) for clip in clips))
    found = _inner_logs(clip.durations for clip in clips)
    predicted = _inner_logs(clip.predicted for clip in clips)
    # Predictions that barely vary amount to the mean duration, and should not show a high correlation.
    scale = found.std() * max(predicted.std(), 0.2 * found.std())
    correlation = np.mean((found - found.mean()) * (predicted - predicted.mean())) / scale if scale else 1.0
    return DurationResult(float(ratio), float(correlation))


def _inner_logs(clips: Iterable[list[float]]) -> NDArray[np.float64]:
    """Join the logs of the clips' durations, without each clip's first and last token if it has others."""
    return np.log1p(np.concatenate([durations[1:-1] or durations for durations in clips]).clip(min=0))


def gradient_norm(squares_by_row: Tensor) -> float:
    """Return the norm of an embedding's gradient without its largest row, from the squared norm of each row.

    One row may stand for "no text", and gets a gradient even if no text ever arrives.
    """
    return float(squares_by_row.sort().values[:-1].sum().sqrt())


def embedding_result(table: Tensor, initial: Tensor, gradient: float, unknown_share: float) -> EmbeddingResult:
    """Measure how far a table of token embeddings has moved from its initial values, and how varied its rows are."""
    table = table.detach().cpu().double()
    singular = torch.linalg.svdvals(table.nan_to_num())
    return EmbeddingResult(
        gradient=gradient,
        drift=float((table - initial).norm() / initial.norm().clamp_min(1e-12)),
        effective_rank=float(torch.special.entr(singular / singular.sum()).sum().exp()) if singular.any() else 0.0,
        spread=float((table - table.mean(dim=0)).norm() / table.norm().clamp_min(1e-12)),
        unknown_share=unknown_share,
    )


def groups_of(
    transcripts: Sequence[Transcript],
    source_shares: Mapping[str, float],
    fits: Mapping[int, Pair],
    aligned: Mapping[int, AlignedClip],
) -> dict[str, Group]:
    """Return how much wrong texts raise the loss for each dataset, language or top-level folder, by name.

    The losses and alignments are given by clip key.
    """
    probed = Counter(transcript.corpus for transcript in transcripts)
    return {
        name: Group(
            share=sum(source_shares.get(member.corpus, 0) / probed[member.corpus] for member in members),
            gap=gap_of(fits[member.key] for member in members if member.key in fits),
            aligner_gap=gap_of(aligned[member.key].errors for member in members if member.key in aligned),
        )
        for name, members in sorted(_members(transcripts).items())
    }


def _members(transcripts: Sequence[Transcript]) -> dict[str, list[Transcript]]:
    """Group the clips by dataset, by language and by top folder, wherever there is more than one."""
    labels = {"source": [clip.corpus for clip in transcripts], "language": [clip.language for clip in transcripts]}
    # Corpora that were joined before `prepare` still show in the paths of their audio.
    folders = _top_folders(transcripts)
    sizes = Counter(folders).values()
    if len(set(labels["source"])) == 1 and len(sizes) <= _MOST_FOLDERS and min(sizes) >= len(folders) / 10:
        labels["folder"] = folders
    members = defaultdict(list)
    for kind, names in labels.items():
        for transcript, name in zip(transcripts, names, strict=True):
            if name and len(set(names)) > 1:
                members[f"{kind} {name}"].append(transcript)
    return members


def _top_folders(transcripts: Sequence[Transcript]) -> list[str]:
    """Return each clip's folder at the first level where the clips' paths differ."""
    folders = [transcript.source.replace("\\", "/").split("/")[:-1] for transcript in transcripts]
    shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False)))
    return ["".join(parts[shared : shared + 1]) for parts in folders]
