#!/bin/sh
# Makes .venv, with this checkout and its development tools at the versions in constraints.txt.
set -eu
python=${1:-python3}

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
    echo "$python is older than 3.11. Name a newer one: make PYTHON=python3.12" >&2
    exit 1
}
[ -x .venv/bin/python ] || "$python" -m venv --without-pip .venv

pip=".venv/bin/python -m pip"
if ! $pip --version >/dev/null 2>&1 && ! .venv/bin/python -m ensurepip >/dev/null 2>&1; then
    # Debian and Ubuntu ship Python without pip. Their package of it can be used without root.
    (cd .venv && apt-get download python3-pip-whl && dpkg-deb -x python3-pip-whl*.deb pip-whl) || {
        echo "$python has no pip. Install it (Debian: apt install python3-venv) and try again." >&2
        exit 1
    }
    pip=".venv/bin/python $(ls .venv/pip-whl/usr/share/python-wheels/pip-*.whl)/pip"
fi
install="install --quiet --constraint constraints.txt"
export PIP_DISABLE_PIP_VERSION_CHECK=1
# uv is several times faster, but knows nothing of an index that only pip is set up for.
$pip $install uv
.venv/bin/uv pip $install --python .venv --editable '.[dev]' || $pip $install --editable '.[dev]'
