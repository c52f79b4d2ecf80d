"""Running a model, in training and after it: its folder, the forward pass and the scores."""
