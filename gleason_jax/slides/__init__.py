"""Open a slide, read it at a pixel size, find its tissue. Nothing here imports JAX."""
