"""Runs tests on other kernels, in QEMU: python -m tests.vm [--quick | --others] [GUEST...] [-- PYTEST OPTIONS]

With --quick, the guests run only the tests that CI has time for. With --others, every kernel of the matrix that they
do not cover is booted instead, far enough to load and attach the programs.
"""

import shlex
import sys
import time

from tests.vm import probe, runtimes, userland
from tests.vm.machine import run_python
from tests.vm.matrix import ESSENTIAL, GUESTS, LOADING

PYTEST = shlex.split("-m pytest -v --color=no --tb=short -p no:cacheprovider")


def kernels_left_out(names):
    """One guest for each kernel that these do not cover. BCC would take four minutes to compile under emulation."""
    by_kernel = {GUESTS[name].kernel: name for name in [*GUESTS, *names] if not GUESTS[name].without_btf}
    return [name for name in by_kernel.values() if name not in names]


def passes(name, options):
    began, guest = time.monotonic(), GUESTS[name]
    passed = run_python(guest, [*PYTEST, "-m", guest.marker, *options], name)
    print(f"Guest {name} {'passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s", flush=True)
    return passed


def main(arguments):
    split = arguments.index("--") if "--" in arguments else len(arguments)
    names = [each for each in arguments[:split] if each not in ("--quick", "--others")] or list(GUESTS)
    if unknown := set(names) - set(GUESTS):
        sys.exit(f"no guest {', '.join(unknown)}; choose from {', '.join(GUESTS)}")
    probe.build()
    userland.old_libbpf()
    userland.install_wheel()
    if "runtimes" in names:
        runtimes.prepare()
    if "--others" in arguments:
        tests = {name: [LOADING] for name in kernels_left_out(names)}
    else:
        tests = {name: [*ESSENTIAL, *GUESTS[name].quick] if "--quick" in arguments else [""] for name in names}
    given = arguments[split + 1 :]
    paths = {name: [f"{GUESTS[name].directory}/{each}" for each in own] for name, own in tests.items()}
    failed = [name for name in tests if not passes(name, given or paths[name])]
    sys.exit(f"failed in: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
