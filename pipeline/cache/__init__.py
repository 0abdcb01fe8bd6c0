"""A cache folder: its state, its data sets and runs, and its maintenance."""
