"""What a run folder shows its user: a status, and a page. Neither needs torch."""
