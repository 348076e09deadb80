"""Runs tests on other kernels, in QEMU: python -m tests.vm [--quick | --others] [GUEST...] [-- PYTEST OPTIONS]

With --quick, the guests run only their core tests. With --others, every kernel of the matrix that they do not cover is
booted instead, far enough to load and attach the programs.
"""

import shlex
import sys
import time

from tests.vm import probe, userland
from tests.vm.machine import run_python
from tests.vm.matrix import GUESTS

PYTEST = shlex.split("-m pytest -v --color=no --tb=short -p no:cacheprovider")
CORE = "core or only_guest or sched_ext"
LOAD_TEST = "tests/kernel/test_loading.py::test_every_program_loads_and_attaches"


def kernels_left_out(names):
    """One guest for each kernel that these do not cover. BCC would take four minutes to compile under emulation."""
    by_kernel = {GUESTS[name].kernel: name for name in [*GUESTS, *names] if not GUESTS[name].without_btf}
    return [name for name in by_kernel.values() if name not in names]


def passes(name, options, is_quick=False):
    began, guest = time.monotonic(), GUESTS[name]
    quick = ["-m", f"({guest.marker}) and ({CORE})", "-k", " and ".join(f"not {each}" for each in guest.spared)]
    passed = run_python(guest, [*PYTEST, *(quick if is_quick else ["-m", guest.marker]), *options], name)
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
    options = arguments[split + 1 :] or ["tests/kernel"]
    if "--others" in arguments:
        names, options = kernels_left_out(names), [LOAD_TEST]
    failed = [name for name in names if not passes(name, options, "--quick" in arguments)]
    sys.exit(f"failed in: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
