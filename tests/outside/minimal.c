/* A plugin in C whose device has memory and nothing else. */
#include <stdlib.h>
#include <string.h>

#include "abreast_plugin.h"

#ifndef NAME
#define NAME "minimal"
#endif

#ifndef VERSION
#define VERSION ABREAST_PLUGIN_VERSION
#endif

static void put_text(AbreastPluginSink sink, const char *text) {
    sink.put(sink.context, (AbreastPluginBytes){(const uint8_t *)text, strlen(text)});
}

static void release(uint32_t kind, void *handle) {
    free(handle);
}

static AbreastPluginStatus open_backend(void **backend, AbreastPluginFailure *failure) {
#ifdef CALLS_A_MISSING_FUNCTION
    extern void from_a_newer_driver(void);
    from_a_newer_driver();
#endif
    *backend = NULL;
    return ABREAST_PLUGIN_OK;
}

static AbreastPluginStatus describe(void *backend, AbreastPluginSink json, AbreastPluginFailure *failure) {
    put_text(json, "{\"name\": \"" NAME "\", ");
    put_text(json, "\"options\": [{\"name\": \"driver\", \"description\": \"A library\", \"runs_code\": true}]}");
    return ABREAST_PLUGIN_OK;
}

static AbreastPluginStatus devices(void *backend, AbreastPluginBytes settings, AbreastPluginSink found,
                                   AbreastPluginFailure *failure) {
    void *device = NULL;
    found.put(found.context, (AbreastPluginBytes){(const uint8_t *)&device, sizeof device});
    return ABREAST_PLUGIN_OK;
}

static AbreastPluginStatus query(void *device, uint32_t what, AbreastPluginSink json, AbreastPluginFailure *failure) {
    if (what != ABREAST_PLUGIN_QUERY_INFO) {
        return ABREAST_PLUGIN_UNSUPPORTED;
    }
    put_text(json, "{\"name\": \"Only memory\", \"kind\": \"npu\", \"aspects\": [\"f16\", \"new\"], \"new\": 1}");
    return ABREAST_PLUGIN_OK;
}

static AbreastPluginStatus allocate(void *device, size_t size, uint32_t kind, void **buffer,
                                    AbreastPluginFailure *failure) {
    *buffer = calloc(size, 1);
    failure->requested = size;
    return *buffer ? ABREAST_PLUGIN_OK : ABREAST_PLUGIN_OUT_OF_MEMORY;
}

static AbreastPluginStatus write_range(AbreastPluginRange to, const uint8_t *data, AbreastPluginFailure *failure) {
    memcpy((uint8_t *)to.buffer + to.offset, data, to.size);
    return ABREAST_PLUGIN_OK;
}

static AbreastPluginStatus read_range(AbreastPluginRange from, uint8_t *data, AbreastPluginFailure *failure) {
    memcpy(data, (uint8_t *)from.buffer + from.offset, from.size);
    return ABREAST_PLUGIN_OK;
}

const AbreastPluginTable *abreast_plugin(uint32_t host_version) {
    static const AbreastPluginTable table = {
        .version = VERSION,
        .release = release,
        .open = open_backend,
        .describe = describe,
        .devices = devices,
        .query = query,
        .allocate = allocate,
        .write = write_range,
        .read = read_range,
    };
    return &table;
}
