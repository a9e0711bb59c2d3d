"""`tts-ds encode`: storing features for every clip of a folder of shards. data/format/features.py has the format."""
