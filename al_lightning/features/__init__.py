"""From examples to features: finding the head, the pass over the pool, and the cache."""
