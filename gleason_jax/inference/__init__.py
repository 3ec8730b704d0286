"""From the pixels of tissue cells to class probabilities."""
