"""Many pairs on an executor."""
