"""What a label is, for each kind of task. Importing this loads neither torch nor Lightning."""

from al_lightning.tasks.base import Task
from al_lightning.tasks.classification import Classification

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification,)}
