#!/bin/bash
# The guest runs this at each boot.
set -eu
cd /mnt/share
export HOME=/root
pytest="/opt/hillclimbd/bin/pytest -p no:cacheprovider --tb=short -v --color=no"

if [ -e /opt/hillclimbd ]; then
    exec $pytest test_after_reboot.py
fi
python3 -m venv --without-pip /opt/hillclimbd
./uv pip install --quiet --no-cache --no-index --find-links wheels --python /opt/hillclimbd dist/*.whl pytest
$pytest test_service.py
# As in a power cut: the daemon gets no warning.
echo b > /proc/sysrq-trigger
sleep infinity
