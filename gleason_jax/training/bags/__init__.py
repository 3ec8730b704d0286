"""Learning cells from the grades of whole slides and cases."""
