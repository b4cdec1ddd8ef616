#!/bin/sh
# Install the peers that have no build for histofeat's Python in .venv-peers.
# Usage: sh benchmarks/install_peers.sh [PYTHON]. PyRadiomics builds on Python 3.11 at most.
set -eu
cd "$(dirname "$0")/.."
"${1:-python3.11}" -m venv --clear .venv-peers
pip=.venv-peers/bin/pip
$pip install -q nyxus opencv-python-headless wheel \
    ctk-cli 'dask[dataframe,distributed]' large-image scikit-image scikit-learn shapely sqlalchemy
# HistomicsTK's full requirements include slide readers that the benchmarks do not use.
$pip install -q --no-deps histomicstk girder-slicer-cli-web
# PyRadiomics must be built against the installed NumPy.
$pip install -q --no-build-isolation pyradiomics==3.0.1
