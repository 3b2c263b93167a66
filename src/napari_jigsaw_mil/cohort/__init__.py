"""Inputs, feature files, label tables and folds."""
