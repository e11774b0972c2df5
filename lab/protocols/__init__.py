"""One codec for each model protocol."""
