"""The Lab tests whether a guard really protects a coding agent."""

__version__ = "0.2.1"
