# Sourced by setup.sh and .ci/run.
conda_client() {
    command -v micromamba || command -v mamba || command -v conda
}

# Usage: conda_create FOLDER PACKAGE...
conda_create() {
    "$(conda_client)" create --yes --override-channels --channel conda-forge --prefix "$@"
}
