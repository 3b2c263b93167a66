"""Spread slides and folds over threads or a cluster."""
