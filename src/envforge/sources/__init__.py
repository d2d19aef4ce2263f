"""Channels, indexes and wheel pages: which builds exist, and what their metadata says."""
