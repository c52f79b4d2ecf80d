"""`trainer.train`: training from Python."""
