#!/bin/sh
# Puts llama.cpp and a small chat model under .tools/model. Run it from the repository's root.
set -eu
python=${1:-python3}
root=$PWD/.tools/model

[ -f scripts/convert_model.py ] || {
    echo "Run $0 from the repository's root." >&2
    exit 1
}

# A conda environment cannot be renamed into place, so a stamp says that it is complete.
if [ ! -e "$root/llama/.complete" ]; then
    command -v micromamba >/dev/null || {
        echo "llama.cpp is installed with micromamba, which is not on PATH. Install it first." >&2
        exit 1
    }
    rm -rf "$root/llama"
    micromamba create --yes --quiet --prefix "$root/llama" \
        --override-channels --channel conda-forge 'llama.cpp=9222=cpu*'
    touch "$root/llama/.complete"
fi

if [ ! -e "$root/smollm2-1.7b.gguf" ]; then
    scratch=$root/scratch
    trap 'rm -rf "$scratch"' EXIT
    trap 'exit 1' HUP INT TERM # dash skips the EXIT trap when a signal kills it
    "$python" -m venv --clear "$scratch/venv"
    "$scratch/venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        gguf==0.19.0 huggingface_hub
    "$scratch/venv/bin/python" scripts/convert_model.py "$scratch/download" "$scratch/smollm2-1.7b.gguf"
    # The rename is atomic: an interrupted run leaves no smollm2-1.7b.gguf.
    mv "$scratch/smollm2-1.7b.gguf" "$root/smollm2-1.7b.gguf"
fi
