"""Read tables as people save them."""
