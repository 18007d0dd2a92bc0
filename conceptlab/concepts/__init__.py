"""Concepts, their activation vectors, and the concept test."""
