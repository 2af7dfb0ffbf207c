"""Tables, numbers and CoNLL as people and their programs write them. Nothing here knows a job."""
