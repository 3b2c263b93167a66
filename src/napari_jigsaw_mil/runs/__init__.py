"""A training run: its cohort, its results and its folder."""
