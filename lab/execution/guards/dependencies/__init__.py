"""Observes what a user's guard uses, and supplies a private copy of it to trials."""
