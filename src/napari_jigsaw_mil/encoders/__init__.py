"""Turn tile pixels into feature vectors."""
