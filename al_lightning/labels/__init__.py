"""Questions, answers and their store. Nothing here imports torch or Lightning."""
