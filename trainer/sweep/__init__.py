"""`trainer sweep`: a grid of settings, trained over seeds and folds."""
