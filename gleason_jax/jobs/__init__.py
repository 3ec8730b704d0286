"""A whole grading job: who grades the slides, and what is stored."""
