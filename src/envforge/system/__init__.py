"""The machine that envforge runs on: settings, HTTP, git, processes, files and the cache."""
