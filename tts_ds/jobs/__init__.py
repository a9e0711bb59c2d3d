"""What the batch commands share: splitting a job into parts for ranks and for the tasks of an array."""
