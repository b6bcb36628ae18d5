// The stand-in libascendcl.so: models, their descriptions and their arguments.

#include <algorithm>
#include <cstring>

#include "onnx_runtime.h"
#include "runtime.h"

struct Model {
    Network network;
    ort::Session session;
    int64_t least_batch, most_batch;
    // Runs must end in the order in which they were queued, or two streams could have run it at once.
    uint64_t queued = 0, ended = 0;
};

struct aclDataBuffer {
    void *address;
    size_t bytes;
};

struct aclTensorDesc {
    aclDataType type;
    std::vector<int64_t> dims;
};

struct aclmdlDataset {
    std::vector<aclDataBuffer *> buffers;
    std::map<size_t, aclTensorDesc> shapes;
};

struct aclmdlDesc {
    std::vector<Port> inputs, outputs;
};

namespace {

aclDataType acl_type(const Port &port) {
    static const std::map<int, aclDataType> types = {
        {1, ACL_FLOAT}, {2, ACL_UINT8}, {3, ACL_INT8}, {6, ACL_INT32}, {7, ACL_INT64}, {9, ACL_BOOL}, {10, ACL_FLOAT16},
    };
    return types.count(port.onnx_type) ? types.at(port.onnx_type) : ACL_DT_UNDEFINED;
}

aclError dims_of(const Port &port, aclmdlIODims *dims) {
    dims->dimCount = port.dims.size();
    std::copy(port.dims.begin(), port.dims.end(), dims->dims);
    return ACL_SUCCESS;
}

template <class Object>
Object *create(const char *function, Object object) {
    ENTER;
    if (injected(function)) return nullptr;
    Object *made = new Object(object);
    context.objects.insert(made);
    return made;
}

template <class Object>
aclError destroy(const Object *object) {
    ENTER;
    rule(context.objects.erase(object), "what is destroyed is live");
    delete object;
    return ACL_SUCCESS;
}

char *argument(Context &context, const aclmdlDataset *dataset, size_t index, size_t bytes) {
    const aclDataBuffer *buffer = dataset->buffers[index];
    rule(context.objects.count(buffer), "a data buffer outlives its runs");
    rule(uintptr_t(buffer->address) % 64 == 0, "a model's argument is aligned to 64 bytes");
    rule(buffer->bytes >= bytes, "a model's argument is large enough");
    return context.device(buffer->address, std::max(buffer->bytes, (bytes + 31) / 32 * 32));
}

void run(Context &context, const Model &model, const aclmdlDataset *inputs, const aclmdlDataset *outputs) {
    rule(context.objects.count(inputs) && context.objects.count(outputs), "a dataset outlives its runs");
    std::vector<Port> ports = model.network.inputs;
    bool complete = inputs->buffers.size() == ports.size() && outputs->buffers.size() == model.network.outputs.size();
    rule(complete, "a dataset has a buffer for each of the model's arguments");
    std::vector<char *> data;
    for (Port &port : ports) {
        if (port.dims[0] < 0) {
            rule(inputs->shapes.count(data.size()), "an input of open shape has a description");
            const aclTensorDesc &given = inputs->shapes.at(data.size());
            port.dims[0] = std::clamp(given.dims.at(0), model.least_batch, model.most_batch);
            rule(given.dims == port.dims && given.type == acl_type(port), "an input's shape is in the model's range");
        }
        data.push_back(argument(context, inputs, data.size(), ort::size_of(port)));
    }
    size_t index = 0;
    for (std::string &result : model.session.run(ports, data, model.network.outputs)) {
        char *to = argument(context, outputs, index++, result.size());
        // Kernels write whole blocks.
        result.resize((result.size() + 31) / 32 * 32, '\xee');
        memcpy(to, result.data(), result.size());
    }
}

}  // namespace

aclError aclmdlQuerySize(const char *path, size_t *work, size_t *weights) {
    *work = 0;
    *weights = std::max<std::streamoff>(0, std::ifstream(path, std::ios::ate).tellg());
    return ACL_SUCCESS;
}

aclError aclmdlLoadFromFile(const char *path, uint32_t *id) try {
    ENTER_OR_FAIL;
    std::string file = read_file(path);
    if (file.compare(0, MAGIC.size(), MAGIC) != 0) return fail(ACL_ERROR_PARSE_MODEL, "this is no offline model");
    size_t line_end = file.find('\n', MAGIC.size());
    int64_t least = 0, most = 0;
    std::istringstream(file.substr(MAGIC.size(), line_end - MAGIC.size())) >> least >> most;
    std::string_view onnx = std::string_view(file).substr(line_end + 1);
    auto model = std::make_shared<Model>(Model{Network(onnx), ort::Session(onnx), least, most});
    // Nothing documents the order of outputs.
    std::reverse(model->network.outputs.begin(), model->network.outputs.end());
    *id = context.models.empty() ? 1 : context.models.rbegin()->first + 1;
    context.models[*id] = model;
    return ACL_SUCCESS;
} catch (const std::exception &error) {
    return fail(ACL_ERROR_GE_FAILURE, error.what());
}

aclError aclmdlUnload(uint32_t id) {
    ENTER;
    rule(context.models.count(id), "a model is unloaded in the context that loaded it");
    rule(context.models[id]->queued == context.models[id]->ended, "a model outlives its runs");
    context.models.erase(id);
    return ACL_SUCCESS;
}

aclError aclmdlExecuteAsync(uint32_t id, const aclmdlDataset *inputs, aclmdlDataset *outputs, aclrtStream stream) {
    ENTER_OR_FAIL;
    rule(context.models.count(id), "a model runs in the context that loaded it");
    Model &model = *context.models[id];
    context.stream(stream)->tasks.push_back([=, &context, &model, turn = model.queued++] {
        rule(turn == model.ended++, "a model is not on two streams at once");
        try {
            run(context, model, inputs, outputs);
            return injected("run");
        } catch (const std::exception &error) {
            return fail(ACL_ERROR_RT_AICORE_EXCEPTION, error.what());
        }
    });
    return ACL_SUCCESS;
}

aclError aclmdlGetDesc(aclmdlDesc *description, uint32_t id) {
    ENTER_OR_FAIL;
    rule(context.models.count(id), "a model is described in the context that loaded it");
    *description = {context.models[id]->network.inputs, context.models[id]->network.outputs};
    for (Port &output : description->outputs) output.name = "node:0:" + output.name;
    return ACL_SUCCESS;
}

aclmdlDesc *aclmdlCreateDesc() { return create(__func__, aclmdlDesc{}); }
aclError aclmdlDestroyDesc(aclmdlDesc *model) { return destroy(model); }

size_t aclmdlGetNumInputs(aclmdlDesc *model) { return model->inputs.size(); }
size_t aclmdlGetInputSizeByIndex(aclmdlDesc *model, size_t i) { return ort::size_of(model->inputs.at(i)); }
const char *aclmdlGetInputNameByIndex(const aclmdlDesc *model, size_t i) { return model->inputs.at(i).name.c_str(); }
aclDataType aclmdlGetInputDataType(const aclmdlDesc *model, size_t i) { return acl_type(model->inputs.at(i)); }
aclError aclmdlGetInputDims(const aclmdlDesc *model, size_t i, aclmdlIODims *dims) {
    return dims_of(model->inputs.at(i), dims);
}

size_t aclmdlGetNumOutputs(aclmdlDesc *model) { return model->outputs.size(); }
size_t aclmdlGetOutputSizeByIndex(aclmdlDesc *model, size_t i) { return ort::size_of(model->outputs.at(i)); }
const char *aclmdlGetOutputNameByIndex(const aclmdlDesc *model, size_t i) { return model->outputs.at(i).name.c_str(); }
aclDataType aclmdlGetOutputDataType(const aclmdlDesc *model, size_t i) { return acl_type(model->outputs.at(i)); }
aclError aclmdlGetOutputDims(const aclmdlDesc *model, size_t i, aclmdlIODims *dims) {
    return dims_of(model->outputs.at(i), dims);
}

aclmdlDataset *aclmdlCreateDataset() { return create(__func__, aclmdlDataset{}); }
aclError aclmdlDestroyDataset(const aclmdlDataset *dataset) { return destroy(dataset); }

aclDataBuffer *aclCreateDataBuffer(void *address, size_t bytes) { return create(__func__, aclDataBuffer{address, bytes}); }
aclError aclDestroyDataBuffer(const aclDataBuffer *buffer) { return destroy(buffer); }

aclTensorDesc *aclCreateTensorDesc(aclDataType type, int rank, const int64_t *dims, aclFormat) {
    return create(__func__, aclTensorDesc{type, {dims, dims + rank}});
}
void aclDestroyTensorDesc(const aclTensorDesc *description) { destroy(description); }

aclError aclmdlAddDatasetBuffer(aclmdlDataset *dataset, aclDataBuffer *buffer) {
    if (aclError code = injected(__func__)) return code;
    dataset->buffers.push_back(buffer);
    return ACL_SUCCESS;
}

aclError aclmdlSetDatasetTensorDesc(aclmdlDataset *dataset, aclTensorDesc *description, size_t index) {
    rule(index < dataset->buffers.size(), "a description is for one of the dataset's buffers");
    dataset->shapes[index] = *description;
    return ACL_SUCCESS;
}
