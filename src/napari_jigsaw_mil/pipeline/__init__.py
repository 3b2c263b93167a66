"""The headless core that every front end calls."""
