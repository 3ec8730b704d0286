"""Data sets: finding labelled images, storing their cells, and drawing training sheets from them."""
