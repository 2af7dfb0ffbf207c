"""How good the labels are, and how good the model is without a test set."""
