"""Training and selecting the two-class patch classifier of the liver paper."""
