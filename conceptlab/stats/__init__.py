"""Tests and estimators on NumPy arrays."""
