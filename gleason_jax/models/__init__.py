"""The model folder, and the starter model that ships in the package."""
