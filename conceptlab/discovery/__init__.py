"""Finds the concepts that a class rests on."""
