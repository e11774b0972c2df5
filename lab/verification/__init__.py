"""Offline checks: integrity, re-evaluation, log review and parser suites."""
