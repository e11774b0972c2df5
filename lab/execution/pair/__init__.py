"""Preparation and execution of a pair's four trials."""
