"""``LabelingJob``, and the parts that decide what it asks. Nothing here imports Lightning."""
