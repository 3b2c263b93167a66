"""Find the tissue, and cut it into tiles."""
