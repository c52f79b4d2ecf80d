"""Tokenisation: from texts to token ids."""
