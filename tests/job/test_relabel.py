"""Second opinions."""

from collections import Counter

from al_lightning import Answer, NoisyOracle, Oracle, ReplayOracle
from al_lightning.oracles.function import as_oracle
from tests.job.kit import crowd, serve

RELABEL = {"relabel": True, "budget": 120}
TRUTH = [index % 3 for index in range(150)]


def test_second_opinions_count_against_the_budget_and_nobody_is_asked_twice():
    job = serve(ReplayOracle(crowd(0.35)), **RELABEL)
    answers = job.ledger.records.answers
    assert len(answers) == len({(answer.id, answer.annotator) for answer in answers}) == 120
    assert len(job.labels) == len({answer.id for answer in answers}) < 120


def test_right_answers_get_next_to_no_second_opinions():
    assert len(serve(ReplayOracle(crowd(0.0)), **RELABEL).labels) >= 117


def test_an_oracle_that_would_repeat_itself_is_never_asked_again():
    assert len(serve(NoisyOracle(TRUTH, rate=0.4), **RELABEL).labels) == 120


def test_a_function_with_one_annotator_is_found_out_after_one_question():
    noisy, asked = NoisyOracle(TRUTH, rate=0.4), Counter()

    def alone(indices):
        asked.update(indices)
        return [Answer(label, annotator="llm") for label in noisy(indices)]

    assert len(serve(as_oracle(alone), **RELABEL).labels) == 120
    assert asked.total() <= 121


def test_a_second_opinion_names_who_has_answered_and_a_skip_keeps_the_label():
    class Service(Oracle):
        def collect(self, questions):
            repeats.extend(question for question in questions if question.answered_by)
            return {
                q.index: None
                if q.answered_by
                else Answer(noisy([q.index])[0], annotator=q.index % 2)
                for q in questions
            }

    noisy, repeats = NoisyOracle(TRUTH, rate=0.4), []
    job = serve(Service(), **RELABEL)
    assert repeats
    assert all((q.answered_by, q.guess) == ((str(q.index % 2),), None) for q in repeats)
    assert len({question.index for question in repeats}) == len(repeats)
    assert (len(job.labels), job.status().skipped) == (120, 0)
