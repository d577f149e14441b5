"""The recipes of `srrl train`. Each returns the shipped bundle with newly fitted parts."""
