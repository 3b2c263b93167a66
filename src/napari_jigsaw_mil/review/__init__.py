"""A reviewer's verdicts."""
