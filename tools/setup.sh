# Sourced by the scripts beside it. Makes .venv with the pinned dependencies, and finds or fetches nsys.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source tools/conda.sh

make_environment() {
    local python wanted
    wanted=$(cat requirements.lock pyproject.toml | cksum)
    [ "$(cat .venv/installed 2>/dev/null)" = "$wanted" ] && return
    for python in python3 python3.14 python3.13 python3.12 python3.11 ""; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    if [ -z "$python" ]; then
        echo "error: gpuledger needs Python 3.11 or newer on PATH." >&2
        exit 2
    fi
    echo "Installing gpuledger in .venv" >&2
    "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --requirement requirements.lock --editable .
    # On all cores, where pip would use one. Some packages hold files that are no valid Python.
    .venv/bin/python -m compileall -qq -j 0 .venv/lib || true
    echo "$wanted" >.venv/installed
}

provide_nsys() {
    "$PYTHON" -c 'from gpuledger.capture.machine.tools import find_tool; exit(not find_tool("nsys"))' && return
    if conda_client >/dev/null; then
        echo "Installing nsys from conda-forge in .venv/nsight" >&2
        conda_create "$("$PYTHON" -c 'import sys; print(sys.prefix)')/nsight" --no-deps nsight-compute && return
    fi
    "$PYTHON" -c 'from gpuledger.capture.machine.tools import remedy; print("warning: nsys was not found.", remedy("nsys"))' >&2
}

# An activated environment.yml has it all already, PyCUDA included.
if [ -n "${CONDA_PREFIX:-}" ] && "$CONDA_PREFIX/bin/python" -c 'import gpuledger' 2>/dev/null; then
    PYTHON=$CONDA_PREFIX/bin/python
else
    make_environment
    PYTHON=$PWD/.venv/bin/python
fi
provide_nsys
