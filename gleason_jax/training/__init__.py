"""From annotated slides to a model folder."""
