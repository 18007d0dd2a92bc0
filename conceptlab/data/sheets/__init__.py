"""Spreadsheets as people save them: reading one, and what its columns and row filters mean."""
