"""Speed and memory measurements. They run from a checkout."""
