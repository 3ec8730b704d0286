"""The TuNAS search for an architecture, and a random search to compare it with."""
