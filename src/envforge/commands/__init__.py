"""One module for each use case. Nothing here prints."""
