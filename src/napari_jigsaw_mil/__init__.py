"""Slide-level models for whole-slide images."""
