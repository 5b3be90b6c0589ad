"""Scores one answer with its task's first lighteval metric."""

import copy
import logging
import numbers
import signal
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from lighteval.metrics import apply_metric
from lighteval.metrics.dynamic_metrics import MultilingualExtractiveMatchMetric
from lighteval.metrics.metrics_sample import SamplingMetric
from lighteval.models.model_output import ModelResponse
from lighteval.tasks.requests import Doc

from evalrun.grading.fair_alarm import FairAlarm
from evalrun.grading.job import Finding, Job, Setup
from evalrun.grading.text.canonical import canonical
from evalrun.grading.text.restate import restate_choice, restate_math
from evalrun.workload.definitions import read_table

_NO_ANSWER = Finding("no_answer", "no answer found in the text")


class TextGrader:
    """lighteval's time limits are signals, so this works only in the main thread of a process of its own."""

    def __init__(self, setup: Setup) -> None:
        logging.disable(logging.WARNING)
        self._setup = setup
        self._scorers = {
            task: _Scorer(read_table(settings.path)[definition].metrics[0])
            for task, (settings, definition) in setup.tasks.items()
        }
        self._alarm = FairAlarm()
        vars(signal).update(alarm=self._alarm.alarm, signal=self._alarm.signal)

    def grade(self, job: Job, text: str) -> Finding:
        scorer, doc = self._scorers[job.task], Doc(**copy.deepcopy(dict(job.problem.doc)))
        answer = self._restate(job, text.strip(), scorer) if self._setup.grading == "final" else text
        if answer is None:
            return _NO_ANSWER
        # A second try in this process, since a new one would take seconds for every answer to a broken metric.
        for _ in range(2):
            self._alarm.rang = False
            try:
                score = scorer.score(doc, answer)
            except Exception as error:
                failure = f"the metric failed: {type(error).__name__}: {error}"
            else:
                return self._interpret(score, scorer)
        return Finding("ungraded", failure[:300])

    def _restate(self, job: Job, text: str, scorer: "_Scorer") -> str | None:
        kind = self._setup.tasks[job.task][0].kind
        if scorer.extracts and kind == "math":
            return restate_math(text)
        if scorer.extracts and kind == "choice":
            return restate_choice(text, string.ascii_uppercase[: len(job.problem.doc["choices"])])
        return text

    def _interpret(self, score: object, scorer: "_Scorer") -> Finding:
        if not isinstance(score, numbers.Real | np.bool_) or score not in (0, 1):
            return Finding("ungraded", f"the metric gave {str(score)[:80]}, but only 1 and 0 mean right and wrong")
        if not scorer.extracts:
            return Finding("correct" if score else "wrong")
        gave_up = " (lighteval ran out of time on part of it)" if self._alarm.rang else ""
        gold = canonical(scorer.gold)
        if score:
            return Finding("correct", extracted=gold)
        if (read := canonical(scorer.prediction)) is None:
            return _NO_ANSWER
        # A vote must not mix right and wrong answers.
        return Finding("wrong", f"answered {read}, expected {gold}{gave_up}", f"{read}?" if read == gold else read)


class _Scorer:
    """A metric set to one sample. PassAtK would otherwise count the samples that it misses as wrong."""

    def __init__(self, metric: Any) -> None:
        self._metric = copy.deepcopy(metric)
        function = self._metric.sample_level_fn
        if isinstance(function, SamplingMetric):
            function.n = 1
            function.k = [1] if isinstance(getattr(function, "k", None), list) else 1
            function = getattr(function.compute_score, "__self__", None)
        self.extracts = isinstance(function, MultilingualExtractiveMatchMetric)
        self.prediction: Sequence[Any] = ()
        self.gold: Sequence[Any] = ()
        if self.extracts:
            # It would write what it extracted, as strings, to a Doc that PassAtK throws away.
            function.add_to_specifics_with_timeout = self._keep

    def score(self, doc: Any, text: str) -> object:
        scores = apply_metric([ModelResponse(text=[text])], [doc], [self._metric])[0]
        return next(iter(scores.values()))

    def _keep(self, doc: Any, predictions: Sequence[Sequence[Any]], golds: Sequence[Sequence[Any]]) -> None:
        self.prediction, self.gold = predictions[0], golds[0]
