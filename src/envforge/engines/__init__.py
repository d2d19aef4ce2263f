"""The only callers of rattler and uv. Their failures leave this package as types."""
