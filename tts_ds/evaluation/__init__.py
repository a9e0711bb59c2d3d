"""How good a model's speech is: error rates through a recogniser, and distances from real recordings."""
