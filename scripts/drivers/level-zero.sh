# shellcheck shell=bash
# Intel's Level Zero loader, with its validation layer on, over a test driver that poses as an NPU.
# With ABREAST_TEST_FULL, also Intel's real NPU compiler, under Wine.

level_zero="$ABREAST_TEST_DATA/level-zero"
loader_version=1.33.1
openvino_version=2026.5.1
loader="$level_zero/loader-$loader_version"
openvino="$level_zero/openvino-$openvino_version"
npu_compiler="$level_zero/compiler-$openvino_version"

# Distributions' loaders are often too old to have mutable command lists.
install_loader() {
    local conda work
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "The Level Zero loader comes from conda-forge: install micromamba, then run this again." >&2
        exit 2
    fi
    work=$(mktemp -d -p "$level_zero")
    "$conda" create --quiet --yes --prefix "$work/env" --override-channels --channel conda-forge \
        "level-zero=$loader_version"
    mkdir "$work/lib"
    cp --dereference "$work"/env/lib/{libze_*.so.1,libstdc++.so.6,libgcc_s.so.1} "$work/lib"
    mv "$work/lib" "$loader"
    rm -r "$work"
}

# Puts some of the libraries from one platform's OpenVINO wheel in a folder.
install_from_wheel() {
    local folder=$1 platform=$2 work
    shift 2
    ensure_python
    work=$(mktemp -d -p "$level_zero")
    "$python" -m pip install --quiet --no-deps --no-compile --only-binary :all: --platform "$platform" \
        --target "$work/wheel" "openvino==$openvino_version"
    mkdir "$work/lib"
    for pattern; do
        find "$work/wheel/openvino/libs" -name "$pattern" -exec mv -t "$work/lib" {} +
    done
    mv "$work/lib" "$folder"
    rm -r "$work"
}

mkdir -p "$level_zero"
[[ -d "$loader" ]] || install_loader
[[ -d "$openvino" ]] || install_from_wheel "$openvino" "manylinux_2_28_$(uname -m)" \
    'libopenvino.so*' 'libopenvino_c.so*' '*_ir_frontend.so*' '*_cpu_plugin.so' 'libtbb*' 'libhwloc*'
cargo build --quiet --locked --package abreast-test-npu

export LD_LIBRARY_PATH="$loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
ZE_ENABLE_ALT_DRIVERS=$(realpath "${CARGO_TARGET_DIR:-target}/debug/libabreast_test_npu.so")
TEST_NPU_OPENVINO=$(echo "$openvino"/libopenvino_c.so*)
export ZE_ENABLE_ALT_DRIVERS TEST_NPU_OPENVINO
# The layer's check of lifetimes has no lock, so threads corrupt it. The test driver checks them instead.
export ZE_ENABLE_VALIDATION_LAYER=1 ZE_ENABLE_PARAMETER_VALIDATION=1

if [[ -n "${ABREAST_TEST_FULL:-}" ]]; then
    command -v wine >/dev/null || install_packages wine wine64
    command -v x86_64-w64-mingw32-gcc >/dev/null || install_packages gcc-mingw-w64-x86-64-win32
    # Beside the wheel's other libraries, the compiler would read formats that a driver's doesn't.
    [[ -d "$npu_compiler" ]] || install_from_wheel "$npu_compiler" win_amd64 'openvino_intel_npu_compiler*.dll' tbb12.dll
    x86_64-w64-mingw32-gcc -std=gnu11 -O1 -o "$npu_compiler/host.exe" backends/level-zero/real-compiler/host.c
    export TEST_NPU_REAL_COMPILER="$npu_compiler"
    export WINEPREFIX="$level_zero/wine" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe="
    [[ -d "$WINEPREFIX" ]] || wineboot --init
fi
