"""The exam: the nodules of one series, each once, with one category and one recommendation."""
