"""Measurements beside a peer. `make bench` runs them, and docs/benchmarks.md has the method."""
