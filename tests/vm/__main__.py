"""Runs tests on other kernels, in QEMU: python -m tests.vm [--others-load] [GUEST...] [-- PYTEST OPTIONS]

With --others-load, every other kernel of the matrix is booted too, far enough to load and attach the programs.
"""

import shlex
import sys
import time

from tests.vm import probe, userland
from tests.vm.machine import run_python
from tests.vm.matrix import GUESTS

PYTEST = shlex.split("-m pytest -v --color=no --tb=short -p no:cacheprovider")
LOAD_TEST = "tests/kernel/test_loading.py::test_every_program_loads_and_attaches"


def kernels_left_out(names):
    """One guest for each kernel and loader that these do not cover."""
    by_kernel = {(GUESTS[name].kernel, GUESTS[name].without_btf): name for name in [*GUESTS, *names]}
    return [name for name in by_kernel.values() if name not in names]


def passes(name, options):
    print(f"Guest {name}", flush=True)
    began, guest = time.monotonic(), GUESTS[name]
    passed = run_python(guest, [*PYTEST, "-m", guest.marker, *options])
    print(f"Guest {name} {'passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s", flush=True)
    return passed


def main(arguments):
    split = arguments.index("--") if "--" in arguments else len(arguments)
    names = [each for each in arguments[:split] if each != "--others-load"] or list(GUESTS)
    if unknown := set(names) - set(GUESTS):
        sys.exit(f"no guest {', '.join(unknown)}; choose from {', '.join(GUESTS)}")
    runs = dict.fromkeys(names, arguments[split + 1 :] or ["tests/kernel"])
    if "--others-load" in arguments[:split]:
        runs |= {name: [LOAD_TEST] for name in kernels_left_out(names)}
    probe.build()
    userland.old_libbpf()
    userland.install_wheel()
    failed = [name for name, options in runs.items() if not passes(name, options)]
    sys.exit(f"failed in: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
