"""Open a slide, find its tissue, lay tiles and read them."""
