"""Using a model: its folder, the forward pass, and `evaluate`, `predict` and `embed`."""
