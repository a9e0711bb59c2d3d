"""The stored form of a corpus: its shards, their index and their scores, on a disk or in remote storage."""
