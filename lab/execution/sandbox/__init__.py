"""Bubblewrap, the mounts of a trial and the process that runs in them."""
