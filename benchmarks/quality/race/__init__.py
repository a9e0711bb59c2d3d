"""The race to a word error rate on the sentence test, between flow-mini and other packages' models."""
