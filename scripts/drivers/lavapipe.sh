# shellcheck shell=bash
# Makes a recent lavapipe, from conda-forge, the only Vulkan driver. Distributions' are years older, and
# Mesa's drivers for AMD's and Intel's GPUs share this one's shader optimiser.

lavapipe_version=26.2.3
lavapipe="$ABREAST_TEST_DATA/lavapipe/$lavapipe_version"

if [[ ! -e "$lavapipe/complete" ]]; then
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "This lavapipe comes from conda-forge: install micromamba, then run this again." >&2
        exit 2
    fi
    rm -rf "$lavapipe"
    "$conda" create --quiet --yes --prefix "$lavapipe" --override-channels --channel conda-forge \
        "mesa-lavapipe==$lavapipe_version"
    touch "$lavapipe/complete"
fi

manifests=("$lavapipe"/share/vulkan/icd.d/lvp_icd*.json)
# Older loaders know only the second name.
export VK_DRIVER_FILES="${manifests[0]}" VK_ICD_FILENAMES="${manifests[0]}"
export ABREAST_REQUIRE_DRIVERS="${ABREAST_REQUIRE_DRIVERS:+$ABREAST_REQUIRE_DRIVERS,}vulkan"
