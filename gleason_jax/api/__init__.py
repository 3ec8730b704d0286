"""What `gleason_jax` offers to Python programs. The commands are thin layers over it."""
