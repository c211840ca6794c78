"""The statistics of `samebits spread` and its verdicts, on simulated metrics."""

import json
import math
import sys

import numpy as np
import pytest

from samebits.diagnosis.luck import intervals
from samebits.diagnosis.luck.judgement import Published, judge
from samebits.report import page, terminal, views
from samebits.report.encoding import as_json
from samebits.report.luck import Run, Sample

METRICS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.exponential(size=size),
    "discrete": lambda rng, size: rng.binomial(20, 0.9, size) / 20,
    "two values": lambda rng, size: rng.integers(0, 2, size) * 1.0,
    "sometimes collapses": lambda rng, size: (rng.random(size) > 0.2) + 0.05 * rng.normal(size=size),
}


def sample(numbers):
    runs = [Run(seed=seed, value=number, seconds=60) for seed, number in enumerate(numbers, 1)]
    return Sample(label="", metric="score", runs=runs)


def share(verdicts, wanted):
    return np.mean([verdict == wanted for verdict, _ in verdicts])


@pytest.mark.parametrize("seeds", [3, 5, 7, 20])
@pytest.mark.parametrize("metric", METRICS)
def test_equal_sides_are_rarely_called_different(metric, seeds):
    draws = METRICS[metric](np.random.default_rng(0), (600, 2, seeds)).tolist()

    # 5% and two standard errors of the simulation.
    assert share((intervals.paired(a, b, None) for a, b in draws), "differs") <= 0.068


@pytest.mark.parametrize("mean_of", [1, 5])
@pytest.mark.parametrize("metric", ["normal", "skewed", "discrete"])
def test_a_published_number_from_the_same_distribution_is_rarely_called_different(metric, mean_of):
    draws = METRICS[metric](np.random.default_rng(0), (600, 10 + mean_of)).tolist()
    verdicts = (intervals.published(row[:10], np.mean(row[10:]), mean_of, None) for row in draws)

    assert share(verdicts, "differs") <= 0.05


def test_a_planted_gap_is_found_covered_and_never_called_harmless():
    draws = np.random.default_rng(0).normal(size=(300, 2, 10))
    verdicts = [intervals.paired(list(a), list(b + 2), None) for a, b in draws]

    assert share(verdicts, "differs") > 0.9 and share(verdicts, "same") == 0
    assert np.mean([found.interval[0] < 2 < found.interval[1] for _, found in verdicts]) > 0.92
    assert share((intervals.published(list(a), 5, 1, None) for a, _ in draws), "differs") > 0.9


def test_the_advised_number_of_seeds_settles_an_open_verdict():
    rng = np.random.default_rng(0)
    a, gaps = rng.normal(size=5) / 10, 0.6 + np.array([-1, -1, 0, 1, 1])
    verdict, found = intervals.paired(list(a), list(a + gaps), margin=0)
    reruns = rng.normal(0.6, 1, (300, found.seeds_needed))

    assert verdict == "inconclusive"
    assert 0.7 < share((intervals.paired([0.0] * len(b), list(b), 0) for b in reruns), "differs") < 0.9


TEN = [74.0, 76.1, 75.2, 73.9, 75.5, 74.6, 76.4, 75.0, 74.3, 75.3]


@pytest.mark.parametrize(
    ("sides", "against", "margin", "verdict", "words"),
    [
        ([TEN], None, None, "same", "from 73.90 to 76.40"),
        ([TEN], Published(75.3), None, "same", "within what the seed alone does"),
        ([TEN], Published(77.0), None, "inconclusive", "taken for one run"),
        ([TEN], Published(77.0, mean_of=10), None, "differs", "77 is 1.97 above"),
        ([[x / 100 for x in TEN]], Published(75.3, is_percent=True), None, "same", "read as 0.753"),
        ([[x / 100 for x in TEN]], Published(75.3), None, "differs", "--against 75.3%"),
        ([[0.5] * 5], Published(0.6), None, "inconclusive", "seed does not reach it"),
        ([[0.5] * 5, [0.6] * 5], None, None, "inconclusive", "luck was not measured"),
        ([TEN[:2], TEN[2:4]], None, None, "inconclusive", "it takes 3"),
        ([TEN, TEN], None, None, "same", "exactly the same value"),
        ([TEN, [x - 0.1 for x in TEN]], None, None, "differs", "side B is 0.1"),
        ([TEN, [x - 0.1 for x in TEN]], None, 0.5, "same", "within your margin"),
        ([TEN, [None, *TEN[1:]]], None, None, "inconclusive", "leaves out 1 of 20"),
        ([TEN[:4], TEN[4:]], None, None, "inconclusive", "if the gap stays as it is"),
        ([[1e200, 3.0, 2.0, 4.0]], Published(2.0), None, "inconclusive", "e+199"),
        ([[None] * 3, TEN[:3]], None, None, "inconclusive", "0 seeds gave a value"),
    ],
)
def test_verdicts_in_words(sides, against, margin, verdict, words):
    result = judge([sample(side) for side in sides], against, margin)
    blocks = views.blocks(result)

    assert result.verdict == verdict
    assert words in terminal.render(blocks).plain and words in page.render(blocks)


def test_an_interval_that_overflows_keeps_its_signs_in_json():
    result = judge([sample([-1e308, 1e308])], None, None)

    assert result.samples[0].interval == (-math.inf, math.inf)
    assert json.loads(as_json(result))["samples"][0]["interval"] == [-sys.float_info.max, sys.float_info.max]
