"""Finding the symbols of some shards that a tokenizer lacks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tts_ds import config
from tts_ds.config.schema import TextConfig
from tts_ds.data.format.index import Index
from tts_ds.data.inspection.padding import data_of
from tts_ds.data.sampling.sources import open_sources
from tts_ds.data.vocabulary import CorpusText
from tts_ds.errors import UserError
from tts_ds.runs.code_guard import check_stored_code, classes_of_model
from tts_ds.runs.folder import STATE_FILE, TOKENIZER_FILE, RunFolder
from tts_ds.runs.migrations import migrated
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils import documents
from tts_ds.utils.files import user_path


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer, with the text front end that normalises or phonemises a text before the tokenizer sees it."""

    tokenizer: Tokenizer
    front_end: FrontEnd = FrontEnd()

    @classmethod
    def of_file(cls, path: str) -> Self:
        return cls(Tokenizer.load(user_path(path)))

    @classmethod
    def of_run(cls, path: str) -> Self:
        """Return the vocabulary of a run's newest checkpoint, or of a checkpoint whose own folder is given."""
        run = RunFolder(path)
        folder = next(
            (candidate for candidate in (run.path, *run.saved()[-1:]) if (candidate / STATE_FILE).is_file()), None
        )
        if folder is None:
            raise UserError(f"{run.path} holds no checkpoint. Give --run the run.dir of a run that has saved.")
        try:
            state = migrated(documents.read_json(folder / STATE_FILE))
            check_stored_code(classes_of_model(state), folder)
            front_end = FrontEnd.stored(config.parse(TextConfig, state["recipe"]["text"]), state)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"The checkpoint {folder} is damaged ({error!r}). Give --run an earlier one.") from error
        return cls(Tokenizer.load(folder / TOKENIZER_FILE), front_end)

    def missing(self, indexes: Sequence[Index]) -> dict[str, int]:
        """Return the shards' symbols that have no token, with their counts.

        If the front end rewrites the texts, only a sample of them is counted.
        """
        if self.front_end != FrontEnd():
            data = data_of(indexes)
            return self.tokenizer.missing(CorpusText.of(open_sources(data), data, self.front_end).symbols)
        return self.tokenizer.missing(sum((Counter(index.summary.symbols) for index in indexes), Counter()))
