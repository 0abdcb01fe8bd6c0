"""A cache folder: its state, data sets, runs and locks, and status, check and prune."""
