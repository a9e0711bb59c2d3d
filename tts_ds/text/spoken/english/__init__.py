"""The rules for English."""

from tts_ds.text.spoken.english import amounts, sequences
from tts_ds.text.spoken.spans import Rule


def rules() -> list[Rule]:
    """Return the English rules, in the order in which they are tried."""
    return [*sequences.leading_rules(), *amounts.rules(), *sequences.trailing_rules()]
