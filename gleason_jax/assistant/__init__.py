"""Patch and case predictions with class activation maps, and the web application that shows them."""
