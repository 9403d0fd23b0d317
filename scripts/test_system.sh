#!/bin/sh
# Runs tests/system in a VM with real systemd, against a wheel of this checkout. Needs root.
set -eu
vm=.tools/vm
share=$vm/share

if [ ! -f $vm/root.img ]; then
    apt-get update -q
    apt-get install -qy --no-install-recommends mmdebstrap qemu-system-x86 e2fsprogs
    bash scripts/vm.sh build $vm
fi

rm -rf $share/dist
mkdir -p $share
.venv/bin/uv build --quiet --wheel --out-dir $share/dist
# The guest has no network, and runs the Python of the host's Debian release.
version=$(/usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
.venv/bin/python -m pip download --quiet --disable-pip-version-check --only-binary :all: \
    --python-version "$version" --constraint constraints.txt --dest $share/wheels \
    $share/dist/*.whl pytest
rm $share/wheels/hillclimbd-*.whl
cp .venv/bin/uv tests/system/*.py tests/system/run.sh $share
VM_TIMEOUT=${VM_TIMEOUT:-2400} bash scripts/vm.sh run $vm $share
