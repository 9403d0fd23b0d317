#!/bin/sh
set -eu
if ! command -v cc >/dev/null; then
    echo "This problem needs a C compiler, and there is no cc on the PATH. Install gcc or clang." >&2
    exit 127
fi
cc -std=gnu11 -O2 -o solution main.c search.c params.c -lm
exec ./solution
