"""`evaluate`, `predict` and `embed`, with their input and output files."""
