"""How often `samebits spread` calls equal sides different, in percent. Run it with `tests` on PYTHONPATH."""

import numpy as np
from test_spread_statistics import METRICS, share

from samebits.diagnosis.luck import intervals

SIMULATIONS = 2000

if __name__ == "__main__":
    for name, metric in METRICS.items():
        for seeds in (3, 5, 10):
            draws = metric(np.random.default_rng(0), (SIMULATIONS, 2, seeds)).tolist()
            paired = share((intervals.paired(a, b, None) for a, b in draws), "differs")
            published = share((intervals.published(a, b[0], 1, None) for a, b in draws), "differs")
            print(f"{name:20}{seeds:3} seeds: two sides {paired:5.1%}, one published run {published:5.1%}")
