"""Benchmarks of rdurable: beside its peers (`compare`) and as it grows (`growth`)."""
