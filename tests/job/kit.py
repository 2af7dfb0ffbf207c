"""Jobs on three synthetic clusters. Example `i` belongs to class `i % 3`."""

import random

import numpy as np

from al_lightning import LabelingJob
from al_lightning.job.session import Session

CLASSES = ["ant", "bee", "cat"]


def points(size=150):
    return np.random.default_rng(0).normal(size=(size, 4)) + 3 * np.eye(4)[np.arange(size) % 3]


def new_job(size=150, **options):
    options = {"classes": CLASSES, "store": ":memory:", "seed": 0} | options
    return LabelingJob(points(size), **options)


def answer(job, count=20, label=lambda index: index % 3):
    questions = job.ask(count)
    job.tell({question.index: label(question.index) for question in questions})
    return questions


def serve(oracle, **options):
    """A job that has bought all that it can from `oracle`."""
    job = new_job(**options)
    session, trained = Session(job, oracle), -1
    while (trained := session.next_round(trained)) is not None:
        job.status()
    return job


def crowd(wrong, size=150, people=5):
    draw = random.Random(0)
    return [
        (index, f"person {number}", (index + draw.choice([1, 2]) * (draw.random() < wrong)) % 3)
        for index in range(size)
        for number in draw.sample(range(people), people)
    ]
