"""The pieces that the batch commands share, to split a job into parts for ranks and for the tasks of an array."""
