"""Bags of features, and their files."""
