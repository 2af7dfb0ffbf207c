"""Any number of classes for each example."""
