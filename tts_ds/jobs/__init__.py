"""What `segment`, `score`, `encode` and `audit` share, to split their work among ranks and the tasks of a job array."""
