"""Training recipes. They run from a checkout."""
