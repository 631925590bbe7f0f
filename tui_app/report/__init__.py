"""Runs written up as one HTML file that needs no script and no network."""
