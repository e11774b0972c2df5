"""Loads the data directories: samples, profiles, parsers and schemas."""
