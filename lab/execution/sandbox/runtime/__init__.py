"""Scripts and plugins that run inside a trial."""
