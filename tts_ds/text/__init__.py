"""The way from a text to tokens: normalisation, phonemes, markup and tokenizers."""
