#!/bin/sh
# Installs the real agent CLIs that the tests drive, into .tools/agents/node_modules/.bin.
set -eu

# The adapters parse what these versions print. Run the agent tests after changing one.
packages="@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @earendil-works/pi-coding-agent@1.11.0"

prefix=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)/.tools/agents
bin=$prefix/node_modules/.bin
stamp=$prefix/installed

has_clis() {
    [ -x "$bin/claude" ] && [ -x "$bin/codex" ] && [ -x "$bin/pi" ] && [ -x "$prefix/node/bin/node" ]
}

if has_clis && [ "$(cat "$stamp" 2>/dev/null)" = "$packages" ]; then
    exit 0
fi

command -v micromamba >/dev/null || {
    echo "Node.js 22 is installed with micromamba, which is not on PATH. Install it first." >&2
    exit 1
}

# Start clean and write the stamp last, so that an interrupted install is never taken as done.
rm -rf "$prefix"
mkdir -p "$prefix"
# pi needs a newer Node.js than many systems have.
micromamba create --yes --quiet --prefix "$prefix/node" --override-channels --channel conda-forge nodejs=22
PATH=$prefix/node/bin:$PATH
# shellcheck disable=SC2086  # one argument per package
npm install --prefix "$prefix" --save-exact --no-audit --no-fund --loglevel=error $packages

has_clis || {
    echo "npm finished, but $bin lacks one of claude, codex and pi." >&2
    exit 1
}
echo "$packages" >"$stamp"
