/* Calls every function of the header, rightly and wrongly.
 *
 *   interface DIGITS_MODEL COMPILED_DIGITS_MODEL IDENTITY_MODEL [PLUGIN]
 *
 * With a plugin, it also lists the devices of every driver.
 */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <abreast.h>

static void expect(bool holds, int line, const char *what) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\n", line, what);
        exit(EXIT_FAILURE);
    }
}

static void expect_error(AbreastError *error, AbreastCode code, const char *words, int line) {
    const char *message = abreast_error_message(error);
    expect(abreast_error_code(error) == code && strstr(message, words), line, error ? message : "it succeeded");
    abreast_error_delete(error);
}

#define EXPECT(condition) expect(condition, __LINE__, #condition)
#define FAILS(call, code, words) expect_error(call, code, words, __LINE__)
#define OK(call) FAILS(call, ABREAST_OK, "")

static const size_t IMAGE_SHAPE[] = {1, 1, 8, 8};

static AbreastConfig *config_on(const AbreastSelector *selector) {
    AbreastConfig *config;
    OK(abreast_config_new(&config));
    OK(abreast_config_add_devices(config, selector));
    OK(abreast_config_set_cache_dir(config, ""));
    return config;
}

static AbreastDevice *first_of(AbreastDeviceList *list) {
    AbreastDevice *device;
    OK(abreast_device_list_get(list, 0, &device));
    abreast_device_list_delete(list);
    return device;
}

static AbreastTensor *run(const AbreastSession *session, AbreastInput input, const char *output) {
    AbreastOutputs *outputs;
    AbreastTensor *result;
    OK(abreast_session_run(session, &input, 1, &outputs));
    OK(abreast_outputs_get(outputs, output, &result));
    abreast_outputs_delete(outputs);
    return result;
}

static const float *floats(const AbreastTensor *tensor) {
    const AbreastTensorInfo *info;
    OK(abreast_tensor_info(tensor, &info));
    EXPECT(info->element_type == ABREAST_FLOAT32);
    return info->data;
}

/* A stroke down the middle is a one. */
static void *read_a_one(void *session) {
    float pixels[64];
    for (int at = 0; at < 64; at++) {
        pixels[at] = at % 8 == 3 || at % 8 == 4 ? 0.0f : 1.0f;
    }
    AbreastTensor *image;
    OK(abreast_tensor_new(ABREAST_FLOAT32, IMAGE_SHAPE, 4, pixels, sizeof pixels, &image));
    memset(pixels, 0, sizeof pixels);
    AbreastTensor *probabilities = run(session, (AbreastInput){"image", image}, "probabilities");
    EXPECT(floats(probabilities)[1] > 0.9f);
    abreast_tensor_delete(probabilities);
    abreast_tensor_delete(image);
    return NULL;
}

static int64_t prefer_backend(const AbreastDevice *device, const void *backend) {
    const AbreastDeviceInfo *info;
    OK(abreast_device_info(device, &info));
    return strcmp(info->backend, backend) == 0 ? 1 : -1;
}

/* This loads every driver, and theirs are not Abreast's leaks. */
static void test_listing(const AbreastMachine *machine) {
    AbreastSelector *scored;
    AbreastDeviceList *all, *chosen;
    OK(abreast_machine_devices(machine, &all));
    OK(abreast_selector_scored(prefer_backend, "cpu", &scored));
    OK(abreast_machine_select(machine, scored, &chosen));
    AbreastDevice *first = first_of(all), *best = first_of(chosen);
    bool equal;
    OK(abreast_device_equal(first, best, &equal));
    EXPECT(equal);
    abreast_selector_delete(scored);

    OK(abreast_selector_scored(prefer_backend, "abacus", &scored));
    FAILS(abreast_machine_select(machine, scored, &chosen), ABREAST_NO_DEVICE, "highest score");
    abreast_selector_delete(scored);
    abreast_device_delete(first);
    abreast_device_delete(best);
}

static void test_device(const AbreastDevice *cpu) {
    const AbreastDeviceInfo *info;
    OK(abreast_device_info(cpu, &info));
    EXPECT(strcmp(info->id, "cpu:0") == 0 && info->kind == ABREAST_KIND_CPU && !info->software);
    EXPECT(info->compute_units > 0 && strstr(info->json, "\"kind\":\"cpu\""));

    bool has, equal;
    OK(abreast_device_has(cpu, "f64", &has));
    EXPECT(has);
    OK(abreast_device_has(cpu, "images", &has));
    EXPECT(!has);

    AbreastDevice *copy, *above;
    uint64_t hash, same_hash;
    OK(abreast_device_copy(cpu, &copy));
    OK(abreast_device_equal(cpu, copy, &equal));
    OK(abreast_device_hash(cpu, &hash));
    OK(abreast_device_hash(copy, &same_hash));
    EXPECT(equal && hash == same_hash);
    abreast_device_delete(copy);

    AbreastDeviceList *tiles;
    size_t count;
    OK(abreast_device_parent(cpu, &above));
    EXPECT(!above);
    OK(abreast_device_composite(cpu, &above));
    EXPECT(!above);
    OK(abreast_device_components(cpu, &tiles));
    OK(abreast_device_list_length(tiles, &count));
    EXPECT(count == 0);
    FAILS(abreast_device_list_get(tiles, 0, &copy), ABREAST_INVALID, "there are 0");
    EXPECT(!copy);
    abreast_device_list_delete(tiles);
}

static void test_sub_device(const AbreastMachine *machine, const AbreastDevice *cpu, const AbreastModel *model) {
    AbreastDeviceList *list;
    FAILS(abreast_device_split(cpu, "in half", &list), ABREAST_INVALID, "equally:UNITS");
    FAILS(abreast_device_split(cpu, "counts:100000", &list), ABREAST_UNSUPPORTED, "limit");
    OK(abreast_device_split(cpu, "counts:1", &list));
    AbreastDevice *part = first_of(list), *parent;
    bool equal;
    OK(abreast_device_parent(part, &parent));
    OK(abreast_device_equal(parent, cpu, &equal));
    EXPECT(equal);

    AbreastSelector *selector;
    AbreastSession *session;
    OK(abreast_selector_of_device(part, &selector));
    AbreastConfig *config = config_on(selector);
    OK(abreast_config_set_fallback(config, false));
    OK(abreast_config_add_memory_limit(config, selector, 1 << 30));
    OK(abreast_session_new_on(model, config, machine, &session));
    read_a_one(session);
    uint64_t bytes;
    OK(abreast_device_memory_in_use(part, &bytes));
    EXPECT(bytes > 0);

    OK(abreast_session_devices(session, &list));
    AbreastDevice *used = first_of(list);
    OK(abreast_device_equal(used, part, &equal));
    EXPECT(equal);

    abreast_device_delete(used);
    abreast_session_delete(session);
    abreast_config_delete(config);
    abreast_selector_delete(selector);
    abreast_device_delete(parent);
    abreast_device_delete(part);
}

static void test_ports(const AbreastModel *model) {
    size_t inputs, outputs;
    OK(abreast_model_input_count(model, &inputs));
    OK(abreast_model_output_count(model, &outputs));
    EXPECT(inputs == 1 && outputs == 1);

    const AbreastPort *port;
    OK(abreast_model_input(model, 0, &port));
    EXPECT(strcmp(port->name, "image") == 0 && port->element_type == ABREAST_FLOAT32 && port->rank == 4);
    EXPECT(port->axes[0].extent == -1 && port->axes[0].symbol && port->axes[3].extent == 8 && !port->axes[3].symbol);
    OK(abreast_model_output(model, 0, &port));
    EXPECT(strcmp(port->name, "probabilities") == 0 && port->axes[1].extent == 10);
    FAILS(abreast_model_output(model, 1, &port), ABREAST_INVALID, "index is 1");
    EXPECT(!port);
}

static void expect_in_plan(AbreastPlan *plan, const char *words) {
    const char *json;
    OK(abreast_plan_json(plan, &json));
    EXPECT(strstr(json, words));
    abreast_plan_delete(plan);
}

static void test_session(const AbreastModel *model, const AbreastSelector *cpu) {
    AbreastConfig *config = config_on(cpu);
    FAILS(abreast_config_set_policy(config, 77), ABREAST_INVALID, "no policy 77");
    FAILS(abreast_config_set_precision(config, 77), ABREAST_INVALID, "no precision 77");
    OK(abreast_config_set_policy(config, ABREAST_POLICY_LATENCY));
    OK(abreast_config_set_precision(config, ABREAST_PRECISION_MODEL));
    OK(abreast_config_set_threads(config, 2));
    OK(abreast_config_set_timeout(config, 60000));
    OK(abreast_config_set_loop_limit(config, 10));
    OK(abreast_config_set_seed(config, 1));
    OK(abreast_config_add_pin(config, "op:Softmax", cpu));
    AbreastSession *session, *other;
    OK(abreast_session_new(model, config, &session));
    OK(abreast_config_set_option(config, "cpu.colour", "red"));
    FAILS(abreast_session_new(model, config, &other), ABREAST_INVALID, "cpu.colour");
    abreast_config_delete(config);

    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, read_a_one, session) == 0);
    read_a_one(session);
    EXPECT(pthread_join(thread, NULL) == 0);

    const float pixels[64] = {0};
    AbreastTensor *image, *flat, *result;
    OK(abreast_tensor_new(ABREAST_FLOAT32, IMAGE_SHAPE, 4, pixels, sizeof pixels, &image));
    OK(abreast_tensor_new(ABREAST_FLOAT32, IMAGE_SHAPE + 2, 2, pixels, sizeof pixels, &flat));
    AbreastPlan *plan;
    AbreastOutputs *outputs;
    OK(abreast_session_plan(session, &(AbreastInput){"image", image}, 1, &plan));
    expect_in_plan(plan, "pinned");
    FAILS(abreast_session_run(session, &(AbreastInput){"image", flat}, 1, &outputs), ABREAST_INVALID, "4 axes");
    FAILS(abreast_session_run(session, &(AbreastInput){"photo", image}, 1, &outputs), ABREAST_INVALID, "photo");
    FAILS(abreast_session_run(session, &(AbreastInput){NULL, image}, 1, &outputs), ABREAST_INVALID, "name is NULL");
    FAILS(abreast_session_run(session, &(AbreastInput){"image", NULL}, 1, &outputs), ABREAST_INVALID, "is NULL");
    FAILS(abreast_session_run(session, NULL, 1, &outputs), ABREAST_INVALID, "inputs is NULL");
    FAILS(abreast_session_run(session, NULL, 0, &outputs), ABREAST_INVALID, "is missing");
    OK(abreast_session_run(session, &(AbreastInput){"image", image}, 1, &outputs));
    abreast_session_delete(session);

    FAILS(abreast_outputs_get(outputs, "logits", &result), ABREAST_INVALID, "probabilities");
    OK(abreast_outputs_plan(outputs, &plan));
    expect_in_plan(plan, "\"policy\":\"latency\"");
    abreast_outputs_delete(outputs);
    abreast_tensor_delete(flat);
    abreast_tensor_delete(image);
}

static void test_bad_tensors(void) {
    const size_t huge[] = {SIZE_MAX, SIZE_MAX}, empty[] = {0, 3};
    const float one = 1;
    AbreastTensor *tensor;
    FAILS(abreast_tensor_new(ABREAST_FLOAT32, IMAGE_SHAPE, 4, &one, sizeof one, &tensor), ABREAST_INVALID, "256 bytes");
    FAILS(abreast_tensor_wrap(ABREAST_FLOAT32, huge, 2, &one, sizeof one, &tensor), ABREAST_INVALID, "too large");
    FAILS(abreast_tensor_wrap(ABREAST_FLOAT32, NULL, 0, NULL, 4, &tensor), ABREAST_INVALID, "data is NULL");
    FAILS(abreast_tensor_new(ABREAST_FLOAT32, NULL, 1, &one, 4, &tensor), ABREAST_INVALID, "shape is NULL");
    FAILS(abreast_tensor_new(8, NULL, 0, &one, sizeof one, &tensor), ABREAST_UNSUPPORTED, "string");
    OK(abreast_tensor_new(ABREAST_INT64, empty, 2, NULL, 0, &tensor));
    const AbreastTensorInfo *info;
    OK(abreast_tensor_info(tensor, &info));
    EXPECT(info->element_type == ABREAST_INT64 && info->rank == 2 && info->shape[1] == 3 && info->size == 0);
    abreast_tensor_delete(tensor);
}

/* Each run sees the wrapped memory as it is then, and no result points into it. */
/* The model passes its input on, so a run with no inputs gives what the run before was given. */
static void test_state(const AbreastSession *session, AbreastInput input, const char *output) {
    const AbreastStatePair pair = {output, input.name}, backward = {input.name, output};
    AbreastState *state;
    AbreastOutputs *outputs;
    AbreastTensor *kept;
    FAILS(abreast_state_new(session, &backward, 1, &state), ABREAST_INVALID, "has no output");
    OK(abreast_state_new(session, &pair, 1, &state));
    for (size_t count = 2; count-- > 0;) {
        OK(abreast_session_run_with_state(session, state, &input, count, &outputs));
        OK(abreast_outputs_get(outputs, output, &kept));
        EXPECT(!kept);
        abreast_outputs_delete(outputs);
    }
    OK(abreast_state_get(state, input.name, &kept));
    EXPECT(floats(kept) != floats(input.tensor) && floats(kept)[15] == floats(input.tensor)[15]);
    abreast_tensor_delete(kept);
    OK(abreast_state_reset(state));
    OK(abreast_state_get(state, input.name, &kept));
    EXPECT(!kept);
    abreast_state_delete(state);
}

static void test_wrapping(const char *identity_path, const AbreastConfig *config) {
    static char bytes[4096];
    FILE *file = fopen(identity_path, "rb");
    EXPECT(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    AbreastModel *model;
    AbreastSession *session;
    FAILS(abreast_model_from_bytes(bytes, size / 2, &model), ABREAST_INVALID, "truncated");
    OK(abreast_model_from_bytes(bytes, size, &model));
    OK(abreast_session_new(model, config, &session));
    const AbreastPort *input, *output;
    OK(abreast_model_input(model, 0, &input));
    OK(abreast_model_output(model, 0, &output));

    const size_t shape[] = {16};
    float *values = calloc(16, sizeof *values);
    AbreastTensor *wrapped;
    OK(abreast_tensor_wrap(ABREAST_FLOAT32, shape, 1, values, 16 * sizeof *values, &wrapped));
    EXPECT(floats(wrapped) == values);
    AbreastTensor *before = run(session, (AbreastInput){input->name, wrapped}, output->name);
    values[15] = 5;
    AbreastTensor *after = run(session, (AbreastInput){input->name, wrapped}, output->name);
    test_state(session, (AbreastInput){input->name, wrapped}, output->name);
    abreast_tensor_delete(wrapped);
    free(values);
    EXPECT(floats(before)[15] == 0 && floats(after)[15] == 5);

    abreast_tensor_delete(before);
    abreast_tensor_delete(after);
    abreast_session_delete(session);
    abreast_model_delete(model);
}

static void test_compiled(const char *path) {
    AbreastModel *model;
    AbreastConfig *config;
    AbreastSession *session;
    OK(abreast_model_load_compiled(path, &model));
    OK(abreast_model_config(model, &config));
    OK(abreast_config_set_cache_dir(config, ""));
    OK(abreast_session_new(model, config, &session));
    read_a_one(session);
    abreast_session_delete(session);
    abreast_config_delete(config);
    abreast_model_delete(model);
}

static void test_plugin(const char *path, const AbreastModel *model) {
    AbreastSelector *tiny;
    AbreastSession *session;
    OK(abreast_selector_parse("tiny", &tiny));
    AbreastConfig *config = config_on(tiny);
    FAILS(abreast_session_new(model, config, &session), ABREAST_NO_DEVICE, "tiny");
    FAILS(abreast_config_add_plugin(config, "absent.so"), ABREAST_INVALID, "absent.so");
    OK(abreast_config_add_plugin(config, path));
    OK(abreast_session_new(model, config, &session));
    read_a_one(session);
    abreast_session_delete(session);
    abreast_config_delete(config);
    abreast_selector_delete(tiny);
}

int main(int argc, char **argv) {
    EXPECT(argc >= 4 && strcmp(abreast_version(), ABREAST_VERSION) == 0);
    AbreastSelector *selector, *absent;
    FAILS(abreast_selector_parse("cuda:x", &selector), ABREAST_INVALID, "not a device selector");
    FAILS(abreast_selector_parse("\xff", &selector), ABREAST_INVALID, "not UTF-8");
    OK(abreast_selector_parse("cpu", &selector));
    OK(abreast_selector_parse("cpu:9", &absent));
    AbreastConfig *config = config_on(selector);

    AbreastMachine *machine;
    AbreastDeviceList *list;
    OK(abreast_machine_new(config, &machine));
    FAILS(abreast_machine_select(machine, absent, &list), ABREAST_NO_DEVICE, "only cpu:0");
    OK(abreast_machine_select(machine, selector, &list));
    AbreastDevice *cpu = first_of(list);

    AbreastModel *model;
    FAILS(abreast_model_load("no such model.onnx", &model), ABREAST_FILE, "no such model.onnx");
    OK(abreast_model_load(argv[1], &model));

    test_device(cpu);
    test_sub_device(machine, cpu, model);
    test_ports(model);
    test_session(model, selector);
    test_bad_tensors();
    test_compiled(argv[2]);
    test_wrapping(argv[3], config);
    if (argc > 4) {
        test_plugin(argv[4], model);
        test_listing(machine);
    }

    abreast_model_delete(model);
    abreast_device_delete(cpu);
    abreast_machine_delete(machine);
    abreast_config_delete(config);
    abreast_selector_delete(absent);
    abreast_selector_delete(selector);
    return EXIT_SUCCESS;
}
