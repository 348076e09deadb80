"""The verdict on each shape of service, against a rerun with the limit lifted.

Usage: python -m bench.verdicts [SECONDS [SEED [PART OF A NAME]]]
"""

import sys

from bench.common import laboratory
from tests.lab import MS, Lab
from tests.shapes.shapes import SHAPES
from tests.shapes.trial import SEED, try_out


def row(name, trial):
    share = " to ".join(dict.fromkeys(f"{each:.0%}" for each in trial.requests["tail_throttled_range"]))
    pairs = (f"{ours / MS:.1f} / {theirs / MS:.1f}" for ours, theirs in trial.percentiles().values())
    counts = f"{trial.requests['count']:,} / {len(trial.limited):,}"
    return f"| {' | '.join([name, counts, *pairs, share, f'{trial.saved:.0%}', ', '.join(trial.misses())])} |"


def main(seconds=10, seed=SEED, wanted=""):
    with laboratory() as outer:
        print("| Shape | Requests | p50 | p90 | p99 | Throttled | Saved | Misses |")
        for number, name in enumerate(each for each in SHAPES if wanted in each):
            (directory := outer.directory / str(number)).mkdir()
            with Lab(directory) as lab:
                print(row(name, try_out(lab, SHAPES[name], float(seconds), int(seed))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
