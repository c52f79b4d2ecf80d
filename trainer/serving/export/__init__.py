"""Serving a model: exported for other programs, or resident in a Python process."""
