"""One or more numbers for each example."""
