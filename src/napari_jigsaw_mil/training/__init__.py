"""Fit, calibrate, score and store models."""
