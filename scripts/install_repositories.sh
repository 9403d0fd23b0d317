#!/bin/sh
# Fetches what `make test-repositories` needs into .tools/repositories: three projects from their source
# packages, and the Python harnesses. Missing toolchains and harnesses come from Debian, which takes root.
set -eu
root=$PWD/.tools/repositories
pip="$PWD/.venv/bin/python -m pip --quiet --disable-pip-version-check"

missing=$(for package in cmake g++ make golang-go cargo hyperfine git-lfs libbenchmark-dev librust-criterion-dev; do
    dpkg -s $package >/dev/null 2>&1 || command -v $package >/dev/null || echo $package
done)
if [ -n "$missing" ]; then
    apt-get update -qq
    # shellcheck disable=SC2086  # one argument per package
    apt-get install -qqy --no-install-recommends $missing >/dev/null
fi
[ -e "$root/.complete" ] && exit
rm -rf "$root"
mkdir -p "$root/download/lists/partial" "$root/isodate" "$root/cjson" "$root/uuid"
cd "$root/download"

# The tests install these without a network.
$pip download --dest "$root/wheels" pytest pytest-benchmark pyperf setuptools setuptools_scm wheel
$pip download --no-deps --no-binary isodate isodate==0.7.2
tar -xf isodate-*.tar.gz -C "$root/isodate" --strip-components 1

# Source packages are listed apart from the machine's own, which may have none.
# shellcheck disable=SC2016  # apt fills these in
apt-get indextargets --format 'deb-src [trusted=yes] $(REPO_URI) $(RELEASE) main' 'Identifier: Packages' |
    grep -Ev -e '-(updates|security|backports) ' | head -1 >sources.list
apt="apt-get -qq -o Dir::Etc::SourceList=$PWD/sources.list -o Dir::Etc::SourceParts=- -o Dir::State::Lists=$PWD/lists"
apt="$apt -o Dir::Cache=$PWD/cache"
$apt update
$apt source --download-only cjson golang-github-google-uuid
tar -xf cjson_*.orig.tar.* -C "$root/cjson" --strip-components 1
tar -xf golang-*.orig.tar.* -C "$root/uuid" --strip-components 1

rm -rf "$root/download"
touch "$root/.complete"
