"""Training: the graph of one update, the loop, checkpoints and the run folder."""
