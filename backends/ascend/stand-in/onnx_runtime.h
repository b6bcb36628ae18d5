// ONNX Runtime, which does the stand-in's arithmetic. Its wheel has no header, so its C table is used by position.
#pragma once

#include <dlfcn.h>

#include <memory>
#include <stdexcept>

#include "model.h"

namespace ort {

enum Slot {
    GetErrorMessage = 2,
    CreateEnv = 3,
    CreateSessionFromArray = 8,
    Run = 9,
    CreateSessionOptions = 10,
    DisableCpuMemArena = 19,
    SetSessionGraphOptimizationLevel = 23,
    SetIntraOpNumThreads = 24,
    CreateTensorWithDataAsOrtValue = 49,
    GetTensorMutableData = 51,
    GetTensorShapeElementCount = 64,
    GetTensorTypeAndShape = 65,
    CreateCpuMemoryInfo = 69,
    ReleaseStatus = 93,
    ReleaseSession = 95,
    ReleaseValue = 96,
    ReleaseTensorTypeAndShapeInfo = 99,
};

template <class Result, class... Arguments>
Result invoke(Slot slot, Arguments... arguments) {
    static void **table = [] {
        void *library = dlopen(getenv("TEST_ASCEND_ONNX_RUNTIME"), RTLD_NOW);
        void *base = library ? dlsym(library, "OrtGetApiBase") : nullptr;
        if (!base) throw std::runtime_error("TEST_ASCEND_ONNX_RUNTIME doesn't name ONNX Runtime's library");
        using GetApi = void **(*)(uint32_t);
        return (*reinterpret_cast<GetApi *(*)()>(base)())(1);
    }();
    return reinterpret_cast<Result (*)(Arguments...)>(table[slot])(arguments...);
}

template <class... Arguments>
void call(Slot slot, Arguments... arguments) {
    if (void *status = invoke<void *>(slot, arguments...)) {
        std::string message = invoke<const char *>(GetErrorMessage, status);
        invoke<void>(ReleaseStatus, status);
        throw std::runtime_error(message);
    }
}

template <class... Arguments>
void *make(Slot slot, Arguments... arguments) {
    void *made = nullptr;
    call(slot, arguments..., &made);
    return made;
}

inline std::shared_ptr<void> owned(void *object, Slot release) {
    return {object, [release](void *object) { invoke<void>(release, object); }};
}

inline size_t element_size(int onnx_type) {
    return onnx_type == 7 ? 8 : onnx_type == 1 || onnx_type == 6 ? 4 : onnx_type == 10 ? 2 : 1;
}

// Zero if an axis is open.
inline size_t size_of(const Port &port) {
    size_t bytes = element_size(port.onnx_type);
    for (int64_t extent : port.dims) bytes *= extent < 0 ? 0 : extent;
    return bytes;
}

class Session {
    std::shared_ptr<void> session;

public:
    explicit Session(std::string_view onnx) {
        static void *environment = make(CreateEnv, 4, "stand-in");
        static void *options = [] {
            void *options = make(CreateSessionOptions);
            call(SetSessionGraphOptimizationLevel, options, 0);
            call(SetIntraOpNumThreads, options, 1);
            call(DisableCpuMemArena, options);
            return options;
        }();
        session = owned(make(CreateSessionFromArray, environment, onnx.data(), onnx.size(), options), ReleaseSession);
    }

    // The bytes of each output.
    std::vector<std::string> run(const std::vector<Port> &inputs, const std::vector<char *> &data,
                                 const std::vector<Port> &outputs) const {
        static void *memory = make(CreateCpuMemoryInfo, 0, 0);
        std::vector<std::shared_ptr<void>> held;
        std::vector<const char *> input_names, output_names;
        std::vector<void *> given, results(outputs.size());
        for (const Port &input : inputs) {
            given.push_back(make(CreateTensorWithDataAsOrtValue, memory, data[given.size()], size_of(input),
                                 input.dims.data(), input.dims.size(), input.onnx_type));
            held.push_back(owned(given.back(), ReleaseValue));
            input_names.push_back(input.name.c_str());
        }
        for (const Port &output : outputs) output_names.push_back(output.name.c_str());
        call(Run, session.get(), nullptr, input_names.data(), given.data(), given.size(), output_names.data(),
             results.size(), results.data());

        std::vector<std::string> contents;
        for (void *result : results) {
            held.push_back(owned(result, ReleaseValue));
            size_t count = 0;
            auto shape = owned(make(GetTensorTypeAndShape, result), ReleaseTensorTypeAndShapeInfo);
            call(GetTensorShapeElementCount, shape.get(), &count);
            size_t bytes = count * element_size(outputs[contents.size()].onnx_type);
            contents.emplace_back(static_cast<char *>(make(GetTensorMutableData, result)), bytes);
        }
        return contents;
    }
};

}  // namespace ort
