"""Guard options, and their resolution into what a trial runs."""
