"""The statistics of the two papers, from plain tables."""
