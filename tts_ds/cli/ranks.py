"""The commands that share their work among ranks, and the `--nproc` flag that starts those ranks."""

import argparse
import pkgutil
from dataclasses import dataclass
from types import ModuleType
from typing import NoReturn

from tts_ds.audit import options as audit_options
from tts_ds.distributed.env import started_by_a_launcher
from tts_ds.distributed.launcher import exit_after, rank_parser, run_ranks
from tts_ds.encode import options as encode_options
from tts_ds.errors import UserError
from tts_ds.evaluation import options as evaluation_options
from tts_ds.score import options as score_options
from tts_ds.segment import options as segment_options
from tts_ds.utils.console import exit_status


@dataclass(frozen=True)
class BatchCommand:
    """A command that works through many clips or recordings, in one process or on several ranks."""

    # The package whose `__main__.py` runs one rank, as in `deepspeed --module tts_ds.audit`.
    package: str
    # The module with the command's flags: `add_options`, and a dataclass `Options` with a field for each flag.
    options: ModuleType
    # The function in the package's `run.py` that takes those options. It is imported late, as it loads torch.
    function: str
    # The sentence that `--help` shows.
    summary: str

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        self.options.add_options(parser)
        add_nproc(parser)

    def run(self, arguments: argparse.Namespace) -> int:
        """Start the ranks that `--nproc` asks for, or do the work in this process. Return the exit status."""
        # A wrong flag is refused once, before any rank starts.
        options = self._checked_options(arguments)
        if (ranks := ranks_to_start(arguments.nproc, arguments.device)) > 1:
            return run_ranks(["-m", self.package, *arguments.argv], ranks)
        self._work(options)
        return 0

    def run_as_rank(self) -> NoReturn:
        """Do this rank's share of the work under a launcher, and end the process."""
        parser = rank_parser(self.package)
        self.options.add_options(parser)
        arguments = parser.parse_args()
        exit_after(lambda: exit_status(lambda: self._work(self._checked_options(arguments))))

    def _checked_options(self, arguments: argparse.Namespace) -> object:
        options_class = self.options.Options
        fields = options_class.__dataclass_fields__
        return options_class(**{name: value for name, value in vars(arguments).items() if name in fields})

    def _work(self, options: object) -> None:
        pkgutil.resolve_name(f"{self.package}.run:{self.function}")(options)


BATCH_COMMANDS = {
    "segment": BatchCommand(
        "tts_ds.segment",
        segment_options,
        "segment",
        "Cut long recordings into clips, with text from subtitles, transcripts or Whisper.",
    ),
    "score": BatchCommand(
        "tts_ds.score",
        score_options,
        "score",
        "Measure the quality of each prepared clip, and find near-duplicates.",
    ),
    "encode": BatchCommand(
        "tts_ds.encode",
        encode_options,
        "encode",
        "Store a codec's codes beside the audio of prepared shards.",
    ),
    "audit": BatchCommand(
        "tts_ds.audit",
        audit_options,
        "audit",
        "Rank a corpus's clips by how badly their text fits, and list those to leave out.",
    ),
    "eval": BatchCommand(
        "tts_ds.evaluation",
        evaluation_options,
        "evaluate",
        "Measure a model's speech against a corpus: error rates, distances and speaker similarity.",
    ),
}


def add_nproc(parser: argparse.ArgumentParser) -> None:
    """Add the flag `--nproc`, the number of ranks to start."""
    parser.add_argument("--nproc", type=int, metavar="N", help="processes to start (default: one per GPU, or 1)")


def ranks_to_start(nproc: int | None, device: str) -> int:
    """Return how many ranks to start on this machine. With 1, this process does the work itself."""
    if nproc is None:
        if started_by_a_launcher():
            return 1
        from tts_ds.distributed.devices import gpu_count

        return max(1, gpu_count(device))
    if nproc < 1:
        raise UserError(f"--nproc is {nproc}. Set it to 1 or more.")
    if nproc > 1 and started_by_a_launcher():
        raise UserError(
            "A launcher has started this process as a rank, and --nproc would start a job of its own. Drop --nproc."
        )
    return nproc
