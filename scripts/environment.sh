# shellcheck shell=bash
# Sourced by scripts/test and .ci/run: where the test data and their Python live, outside the checkout.
export ABREAST_TEST_DATA="${ABREAST_TEST_DATA:-${XDG_CACHE_HOME:-$HOME/.cache}/abreast-test-data}"
python="$ABREAST_TEST_DATA/venv/bin/python"
