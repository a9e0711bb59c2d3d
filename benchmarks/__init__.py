"""The scripts behind the figures of the manual. Start one in a checkout as `python -m benchmarks.FOLDER.NAME`."""
