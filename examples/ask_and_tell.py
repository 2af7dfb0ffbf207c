"""Label scikit-learn's digits through a LabelingJob. Their targets play the person."""

from sklearn.datasets import load_digits

from al_lightning import LabelingJob

digits = load_digits()
names = [str(digit) for digit in range(10)]
job = LabelingJob(digits.data, classes=names, store=":memory:", budget=100, audit=30, seed=0)

while questions := job.ask(10):
    job.tell({question.index: names[digits.target[question.index]] for question in questions})

print(job.status())
right = sum(
    guess == names[truth] for guess, truth in zip(job.predict(), digits.target, strict=True)
)
print(f"Accuracy on all {len(digits.target)} digits: {right / len(digits.target):.3f}")
