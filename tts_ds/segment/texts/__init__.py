"""Reading the text of a recording, and finding its words in the speech."""
