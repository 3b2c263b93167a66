"""From a slide to its features, and their cache."""
