#!/bin/sh
# Installs hillclimb from PyPI into .tools/hillclimb, to compare with, and the usual runtime
# packages into .tools/runtime, so that both tools can score without a network.
set -eu
uv=.venv/bin/uv
# hillclimb builds some runtimes of its own, which the tests have it do from this cache.
export UV_CACHE_DIR=.tools/uv-cache

if [ ! -f .tools/hillclimb/ready ]; then
    # A shim of pyenv runs only the selected versions.
    PATH=$PATH$(printf ':%s' "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin)
    $uv venv --quiet --clear --no-project --python 3.12 .tools/hillclimb
    $uv pip install --quiet --compile-bytecode --python .tools/hillclimb hillclimb==0.8.2 openevolve==0.4.1
    touch .tools/hillclimb/ready
fi
if [ ! -f .tools/runtime/ready ]; then
    $uv venv --quiet --clear --no-project --python .tools/hillclimb/bin/python .tools/runtime
    $uv pip install --quiet --compile-bytecode --python .tools/runtime numpy pandas scikit-learn scipy
    touch .tools/runtime/ready
fi
