"""The verbs that every front end calls."""
