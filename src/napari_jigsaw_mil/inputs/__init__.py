"""Find the slides among a user's files."""
