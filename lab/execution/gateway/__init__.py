"""The only server that a trial can reach."""
