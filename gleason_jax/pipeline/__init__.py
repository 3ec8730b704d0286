"""From requests to stored results: heatmaps, workers, shards and Ray."""
