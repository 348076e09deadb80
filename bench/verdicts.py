"""The verdict and the action on each shape of service, against reruns. Exits with 1 if they miss a target.

Usage: python -m bench.verdicts [SECONDS [SEED [RATE, AS A MULTIPLE [PART OF A NAME]]]]
"""

import sys

from bench.common import laboratory
from tests.lab import MS, Lab
from tests.shapes.shapes import SHAPES
from tests.shapes.trial import SEED, follow, is_kept, try_out

KEPT_SHARE = 0.9


def line(*cells):
    return f"| {' | '.join(cells)} |"


def verdict_row(name, trial):
    share = " to ".join(dict.fromkeys(f"{each:.0%}" for each in trial.requests["tail_throttled_range"]))
    pairs = (f"{ours / MS:.1f} / {theirs / MS:.1f}" for ours, theirs in trial.percentiles().values())
    counts = f"{trial.requests['count']:,} / {len(trial.limited):,}"
    return line(name, counts, *pairs, share, f"{trial.saved:.0%}", ", ".join(trial.misses()))


def action_row(name, trial, outcome):
    def pair(promised, real):
        shown = " / ".join("-" if each is None else f"{each / MS:.0f}" for each in (promised, real))
        return shown + " (missed)" * bool(promised and not is_kept(promised, real))

    action, without_limit = outcome.verdict["action"] or {}, outcome.verdict["without_limit_ns"] or {}
    change = f"{action['quota_us'] / 100:.0f}m" if action.get("quota_us") else "not a limit"
    figures = pair(without_limit.get("p99"), outcome.lifted), pair(action.get("p99_ns"), outcome.followed)
    now = f"{trial.quota_ms * 10:.0f}m", f"{outcome.limited / MS:.0f}"
    return line(name, *now, figures[0], change, figures[1], ", ".join(outcome.misses(trial.shape)))


def main(seconds=8, seed=SEED, speed=1, wanted=""):
    rows, promises, misses = [], [], []
    with laboratory() as outer:
        print(line("Shape", "Requests", "p50", "p90", "p99", "Throttled", "Saved", "Misses"))
        for number, name in enumerate(each for each in SHAPES if wanted in each):
            (directory := outer.directory / str(number)).mkdir()
            with Lab(directory) as lab:
                trial = try_out(lab, SHAPES[name], float(seconds), int(seed), float(speed))
                outcome = follow(trial)
                print(verdict_row(name, trial), flush=True)
                rows.append(action_row(name, trial, outcome))
                promises += outcome.promises()
                misses += trial.misses() + outcome.misses(trial.shape)
    print("", line("Shape", "Limit", "p99", "With none", "Action", "After it", "Misses"), *rows, sep="\n")
    kept = sum(is_kept(*each) for each in promises)
    print(f"{kept} of {len(promises)} figures were within 25% or 5 ms of the reruns.")
    return bool(misses or kept < KEPT_SHARE * len(promises))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
