"""The `status` summary and the HTML report of a run, both read from its folder without torch."""
