"""Pretrained models: their architectures, configs and weights."""
