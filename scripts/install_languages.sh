#!/bin/sh
# Installs what `make test-languages` needs: missing compilers from Debian, which takes root, and Python
# packages into .tools/languages.
set -eu

missing=$(for pair in cc:gcc make:make cmake:cmake cargo:cargo go:golang-go \
    javac:default-jdk-headless node:nodejs npm:npm; do
    command -v "${pair%:*}" >/dev/null || echo "${pair#*:}"
done)
if [ -n "$missing" ]; then
    apt-get update -qq
    # shellcheck disable=SC2086  # one argument per package
    apt-get install -qqy --no-install-recommends $missing >/dev/null
fi

[ -d .tools/languages ] || .venv/bin/python -m venv .tools/languages
.tools/languages/bin/pip install --quiet --disable-pip-version-check \
    cython joblib matplotlib numba setuptools
