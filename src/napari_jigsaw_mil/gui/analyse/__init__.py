"""The Analyse dock, and the layers that it adds."""
