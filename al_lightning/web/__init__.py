"""The labelling page: a small server over the label store, and the oracle that feeds it."""
