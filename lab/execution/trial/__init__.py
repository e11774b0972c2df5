"""One host run: fixture, sandbox, process and capture."""
