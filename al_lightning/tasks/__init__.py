"""What a label is, for each kind of task. Importing this loads neither torch nor Lightning."""

from al_lightning.tasks.base import Task
from al_lightning.tasks.classification import Classification
from al_lightning.tasks.multilabel import MultiLabel
from al_lightning.tasks.regression import Regression
from al_lightning.tasks.segmentation import Segmentation
from al_lightning.tasks.tagging import Tagging

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classification, MultiLabel, Regression, Tagging, Segmentation)
}
