"""Runs tests on other kernels, in QEMU: python -m tests.vm [--quick] [GUEST...] [-- PYTEST OPTIONS]

With --quick, the guests that are named run only their core tests. Every other kernel of the matrix is booted too, far
enough to load and attach the programs.
"""

import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor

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
    names, is_quick = [each for each in arguments[:split] if each != "--quick"] or list(GUESTS), "--quick" in arguments
    if unknown := set(names) - set(GUESTS):
        sys.exit(f"no guest {', '.join(unknown)}; choose from {', '.join(GUESTS)}")
    probe.build()
    userland.old_libbpf()
    userland.install_wheel()
    others = kernels_left_out(names) if is_quick else []
    for name in others:  # one at a time, since they share their archives
        GUESTS[name].kernel.files()
    with ThreadPoolExecutor(2) as pool:  # loading times nothing
        results = dict(zip(others, pool.map(lambda name: passes(name, [LOAD_TEST]), others), strict=True))
    results |= {name: passes(name, arguments[split + 1 :] or ["tests/kernel"], is_quick) for name in names}
    failed = [name for name, passed in results.items() if not passed]
    sys.exit(f"failed in: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
