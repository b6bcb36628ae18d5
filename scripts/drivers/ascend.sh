# shellcheck shell=bash
# A stand-in for AscendCL and for atc, built against Huawei's real headers. ONNX Runtime does its arithmetic.

ascend="$ABREAST_TEST_DATA/ascend"
torch_npu_version=2.14.0
acl_headers="$ascend/headers-$torch_npu_version"
stand_in_source=backends/ascend/stand-in
stand_in="$ascend/stand-in-$(cat "$stand_in_source"/* | cksum | cut -d ' ' -f 1)"

install_acl_headers() {
    local work
    work=$(mktemp -d -p "$ascend")
    "$python" -m pip download --quiet --no-deps --only-binary :all: --platform manylinux_2_28_x86_64 \
        --python-version 3.11 --dest "$work" "torch-npu==$torch_npu_version"
    "$python" -m zipfile --extract "$work"/*.whl "$work/wheel"
    mkdir "$work/include"
    mv "$work/wheel/torch_npu/include/acl" "$work/include"
    mv "$work/include" "$acl_headers"
    rm -r "$work"
}

build_stand_in() {
    local work
    command -v c++ >/dev/null || install_packages g++
    work=$(mktemp -d -p "$ascend")
    c++ -std=c++17 -Wall -o "$work/atc" "$stand_in_source/atc.cpp"
    c++ -std=c++17 -Wall -shared -fPIC -pthread -isystem "$acl_headers" -o "$work/libascendcl.so" \
        "$stand_in_source"/{runtime,models}.cpp -ldl
    mv "$work" "$stand_in"
}

onnx_runtime_library() {
    compgen -G "$ABREAST_TEST_DATA/venv/lib/python*/site-packages/onnxruntime/capi/libonnxruntime.so.*"
}

mkdir -p "$ascend"
ensure_python
onnx_runtime_library >/dev/null || "$python" -m pip install --quiet --no-compile --requirement scripts/requirements.txt
[[ -d "$acl_headers" ]] || install_acl_headers
[[ -d "$stand_in" ]] || build_stand_in

TEST_ASCEND_ONNX_RUNTIME=$(onnx_runtime_library)
export TEST_ASCEND_ONNX_RUNTIME TEST_ASCEND_HEADERS="$acl_headers" TEST_ASCEND_ATC="$stand_in/atc"
export PATH="$stand_in:$PATH" LD_LIBRARY_PATH="$stand_in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
unset ASCEND_OPP_PATH
