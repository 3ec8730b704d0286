"""What every room needs: errors, the papers' words, files and threads."""
