"""Metrics, calibration, comparison and novelty."""
