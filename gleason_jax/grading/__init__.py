"""From cell probabilities to a Grade Group. Nothing here imports JAX."""
