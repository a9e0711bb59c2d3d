"""The callback that runs the text monitor inside a training job, and its parts."""
