"""Examples in, files out."""
