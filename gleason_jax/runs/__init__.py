"""Many slides: finding them, moving them through the engine, and storing the results."""
