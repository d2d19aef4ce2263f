"""Results and violations as sentences, tables, Markdown and JSON."""
