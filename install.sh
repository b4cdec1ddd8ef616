#!/bin/sh
# Install this checkout in .venv, with the Python version of .python-version.
# Usage: sh install.sh [EXTRA[,EXTRA...]]
set -eu
cd -P "$(dirname "$0")"
read -r version <.python-version
extras=${1:-}

exit_with_error() {
    echo "install.sh: $1" >&2
    exit 1
}

# Print the base interpreter of the first candidate whose version compares to $version by operator $1.
find_python() {
    operator=$1
    shift
    for candidate; do
        "$candidate" -c "import sys
assert sys.version_info[:2] $operator tuple(map(int, '$version'.split('.')))
print(sys._base_executable)" 2>/dev/null && return
    done
    return 1
}

# Print the path of the required interpreter. If only a newer one is installed, uv downloads it.
get_python() {
    find_python == "python$version" python3 python \
        "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$version"*/bin/python && return
    uv python find --system "$version" 2>/dev/null && return
    advice="Install it (https://www.python.org/downloads/), and put python$version on PATH."
    # Outside the checkout, pyenv's shims do not select the missing version of .python-version.
    newer_python=$(cd / && find_python '>' python3 python) ||
        exit_with_error "histofeat needs Python $version; found $(cd / && python3 -V 2>&1). $advice"
    echo "Python $version is not on PATH: getting it with uv." >&2
    uv_environment=$(mktemp -d)
    trap 'rm -rf "$uv_environment"' EXIT
    "$newer_python" -m venv "$uv_environment" &&
        "$uv_environment/bin/pip" install -q uv >&2 &&
        "$uv_environment/bin/uv" python install --no-bin "$version" >&2 &&
        "$uv_environment/bin/uv" python find --system "$version" ||
        exit_with_error "histofeat needs Python $version, and its download failed. $advice"
}

# pip's location exposes an environment of another version, or one that was moved or copied.
if ! { find_python == .venv/bin/python &&
    .venv/bin/pip --version | grep -F "$PWD/.venv/lib/python$version/"; } >/dev/null 2>&1; then
    python=$(get_python)
    "$python" -m venv --clear .venv
fi

# pyvips and PyMaxflow publish no wheel for this Python. Only PyMaxflow, a test reference, compiles.
.venv/bin/pip install -q --only-binary :all: --no-binary pyvips,PyMaxflow -e ".${extras:+[$extras]}"
