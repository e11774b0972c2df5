"""Chooses the change that closes each finding, and groups the findings by that change."""
