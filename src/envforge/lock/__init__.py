"""Writing envforge's lock, and reading any tool's."""
