"""Measurements, each beside its peer. `make bench` runs them; docs/performance.md has the method."""
