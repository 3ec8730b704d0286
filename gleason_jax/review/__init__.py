"""Checking grades on the slides themselves: the server, its page, and the table of verdicts."""
