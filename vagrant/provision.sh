#!/bin/sh
# Builds the wheel from /vagrant, installs it, and runs the guest tests against it.
set -eu
if command -v apt-get >/dev/null; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq python3-venv libbpf1
else
	dnf install -y -q python3 libbpf
fi
[ ! -e /sys/fs/cgroup/cgroup.subtree_control ] || echo +cpu +memory >/sys/fs/cgroup/cgroup.subtree_control

work=$(mktemp -d)
tar -C /vagrant --exclude .venv --exclude .cache --exclude .git -c . | tar -C "$work" -x
cd "$work"
# These distributions' own Python is too old. uv fetches the one that .python-version names.
python3 -m venv /opt/uv
/opt/uv/bin/pip install --quiet uv
UV_PYTHON_INSTALL_DIR=/opt/python /opt/uv/bin/uv venv --quiet --clear --seed /opt/cgtrace
export PATH="/opt/cgtrace/bin:$PATH"
pip wheel --quiet --no-deps --wheel-dir dist .
pip uninstall --quiet --yes cgtrace
pip install --quiet "$(echo dist/*.whl)[dev]"
ln -sf /opt/cgtrace/bin/cgtrace /usr/bin/cgtrace
python -c 'from tests.vm.probe import build; build()'
CI=true CGTRACE_GUEST=1 CGTRACE_COMMAND=/usr/bin/cgtrace pytest -q -m guest tests/kernel
