"""`trainer export`: a trained model in a form that runs without the trainer."""
