/* Abreast's plugin interface: a back end as a shared library that exports abreast_plugin().
 *
 * Abreast checks every argument and orders every access, so a plugin may rely on these:
 * - Each handle is live, of the kind that its parameter names, and from the device in use.
 * - Ranges lie inside their buffers. What a command writes overlaps nothing else that it uses.
 * - Nothing else touches a buffer while it is written, except later submissions to the same queue.
 * - Calls come from any thread, and at once, except that those on one queue and its lists come one at a time.
 * - Each handle is released once, and after whatever was made from it. A list, and all that it uses, outlives its
 *   submissions. A fence may outlive its list and its queue.
 *
 * Pointers and sinks that a call is given last until it returns. Text is UTF-8, with no closing zero. In JSON, a key
 * that the reader doesn't know is ignored. No exception, and no longjmp, may leave a call.
 */
#ifndef ABREAST_PLUGIN_H
#define ABREAST_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ABREAST_PLUGIN_VERSION 1

/* Each failure says what its message is. */
typedef uint32_t AbreastPluginStatus;
enum {
    ABREAST_PLUGIN_OK = 0,
    ABREAST_PLUGIN_FAILED = 1,              /* which call of the driver failed, and how */
    ABREAST_PLUGIN_UNAVAILABLE = 2,         /* why there is no device, and what to install */
    ABREAST_PLUGIN_INVALID_ARGUMENT = 3,    /* what is wrong, as with an option's value */
    ABREAST_PLUGIN_UNSUPPORTED = 4,         /* what the device lacks, as in "native blobs" */
    ABREAST_PLUGIN_OUT_OF_MEMORY = 5,       /* none; set `requested` */
    ABREAST_PLUGIN_OVER_LIMIT = 6,          /* a fixed text such as "a buffer size"; set `requested` and `limit` */
    ABREAST_PLUGIN_COMPILE_FAILED = 7,      /* the build log */
    ABREAST_PLUGIN_DEVICE_LOST = 8,         /* why it can run nothing more */
    ABREAST_PLUGIN_TIMEOUT = 9,             /* none */
    ABREAST_PLUGIN_INDEX_OUT_OF_RANGE = 10, /* the node, or none */
    ABREAST_PLUGIN_BAD_MODEL = 11           /* what is wrong with the model or its weights, on any device */
};

enum {
    ABREAST_PLUGIN_OBJECT_BACKEND = 0,
    ABREAST_PLUGIN_OBJECT_DEVICE = 1,
    ABREAST_PLUGIN_OBJECT_BUFFER = 2,
    ABREAST_PLUGIN_OBJECT_EXECUTABLE = 3,
    ABREAST_PLUGIN_OBJECT_QUEUE = 4,
    ABREAST_PLUGIN_OBJECT_LIST = 5,
    ABREAST_PLUGIN_OBJECT_FENCE = 6
};

/* Each is answered in JSON. Only the first must be. */
enum {
    /* As `abreast devices --json` shows a device, at least {"name": "Acme 1", "kind": "npu"}. */
    ABREAST_PLUGIN_QUERY_INFO = 0,
    /* The bytes that its live objects hold. */
    ABREAST_PLUGIN_QUERY_MEMORY_IN_USE = 1,
    /* The bytes that the driver says are free. */
    ABREAST_PLUGIN_QUERY_MEMORY_FREE = 2,
    /* {"compiled": 3, "from_cache": 1} */
    ABREAST_PLUGIN_QUERY_COMPILE_STATISTICS = 3
};

enum {
    ABREAST_PLUGIN_MEMORY_DEVICE = 0, /* wherever the device computes fastest */
    ABREAST_PLUGIN_MEMORY_HOST = 1,   /* where the host reads and writes fastest; it may be the same */
    ABREAST_PLUGIN_MEMORY_SHARED = 2  /* at one address for both, on a device with the aspect "shared_memory" */
};

enum {
    ABREAST_PLUGIN_COMMAND_COPY = 0,   /* from its one input to its one output; never empty */
    ABREAST_PLUGIN_COMMAND_FILL = 1,   /* its one output with `byte`; never empty */
    ABREAST_PLUGIN_COMMAND_EXECUTE = 2 /* on dense row-major tensors, aligned only for their elements, maybe empty */
};

typedef struct AbreastPluginBytes {
    const uint8_t *data;
    size_t size;
} AbreastPluginBytes;

/* Where a result goes. Call `put` on the thread that was given the sink. It keeps no pointer, and pieces are joined. */
typedef struct AbreastPluginSink {
    void *context;
    void (*put)(void *context, AbreastPluginBytes bytes);
} AbreastPluginSink;

/* Filled in by a call that fails. */
typedef struct AbreastPluginFailure {
    AbreastPluginSink message;
    uint64_t requested;
    uint64_t limit;
} AbreastPluginFailure;

/* One of the model's weights, which is not read until it is borrowed. Any threads may use it at once. */
typedef struct AbreastPluginWeight AbreastPluginWeight;
struct AbreastPluginWeight {
    /* The same for every input shape. On one device, equal ids mean equal tensors, so pack or upload each once. */
    uint8_t id[16];
    /* Calls `put` once with a pointer to the whole tensor, dense and row-major, which lasts until `put` returns. */
    AbreastPluginStatus (*borrow)(const AbreastPluginWeight *weight, AbreastPluginSink tensor, AbreastPluginFailure *);
    /* Keeps the weight past the call that brought it, until it is released. */
    void (*retain)(const AbreastPluginWeight *weight);
    void (*release)(const AbreastPluginWeight *weight);
};

typedef struct AbreastPluginSubgraph {
    /* An ONNX model at opset 22, with fixed shapes. A node in the domain "abreast" calls one of the model's own
     * functions, whose body is standard ONNX. */
    AbreastPluginBytes onnx;
    /* The model's last inputs, in order. An execution is given only the inputs before them. */
    const AbreastPluginWeight *const *weights;
    size_t weight_count;
    /* Whether the user asked for f16, so that a device which has nothing else may take f32 nodes too. */
    bool allows_half;
} AbreastPluginSubgraph;

typedef struct AbreastPluginRange {
    void *buffer;
    size_t offset;
    size_t size;
} AbreastPluginRange;

typedef struct AbreastPluginCommand {
    uint32_t kind;
    uint8_t byte;
    void *executable;
    const AbreastPluginRange *inputs;
    size_t input_count;
    const AbreastPluginRange *outputs;
    size_t output_count;
} AbreastPluginCommand;

/* An entry that is null counts as ABREAST_PLUGIN_UNSUPPORTED. A device can run models without the optional ones. */
typedef struct AbreastPluginTable {
    /* ABREAST_PLUGIN_VERSION. It comes first in every version, and nothing more is read if it differs. */
    uint32_t version;
    /* Frees an object, whose kind is an ABREAST_PLUGIN_OBJECT_. */
    void (*release)(uint32_t kind, void *handle);

    /* Makes the back end, without loading its driver. */
    AbreastPluginStatus (*open)(void **backend, AbreastPluginFailure *);
    /* {"name": "acme", "options": [{"name": "turbo", "description": "...", "runs_code": false}]}
     * The name is a lowercase word. A run file may not set an option that names code to load or run. */
    AbreastPluginStatus (*describe)(void *backend, AbreastPluginSink json, AbreastPluginFailure *);
    /* Loads the driver, and puts an array of new handles. The settings are JSON, where null means the default:
     * {"threads": 4, "cache_dir": "/home/me/.cache/abreast", "options": {"turbo": "on"}} */
    AbreastPluginStatus (*devices)(void *backend, AbreastPluginBytes settings, AbreastPluginSink devices,
                                   AbreastPluginFailure *);

    /* Answers an ABREAST_PLUGIN_QUERY_. */
    AbreastPluginStatus (*query)(void *device, uint32_t what, AbreastPluginSink json, AbreastPluginFailure *);
    /* Optional. Puts an array of sub-devices, made as in "equally:2", "counts:2+6" or "affinity:numa". */
    AbreastPluginStatus (*split)(void *device, AbreastPluginBytes how, AbreastPluginSink devices,
                                 AbreastPluginFailure *);

    /* Allocates at least one byte of an ABREAST_PLUGIN_MEMORY_. */
    AbreastPluginStatus (*allocate)(void *device, size_t size, uint32_t kind, void **buffer, AbreastPluginFailure *);
    /* Copy between the host and a range that is not empty, and return when that is done. */
    AbreastPluginStatus (*write)(AbreastPluginRange to, const uint8_t *data, AbreastPluginFailure *);
    AbreastPluginStatus (*read)(AbreastPluginRange from, uint8_t *data, AbreastPluginFailure *);
    /* Optional. Calls `put` once with the whole range in place. If it is `writable`, `put` may write to it. */
    AbreastPluginStatus (*map)(AbreastPluginRange range, bool writable, AbreastPluginSink visit,
                               AbreastPluginFailure *);

    /* Says which nodes `compile` takes: an array with one object for each of the graph's nodes, in order, as in
     * [{}, {"declined": "no float64"}, {"caveats": ["loses_nan"]}]. A caveat is "loses_nan", "finite_only",
     * "order_of_ties", "order_of_updates", "cast_out_of_range", "rounding_of_ties", "sums_in_half", "computes_in_half",
     * or your own words. It is asked for every new input shape, so it must be quick. If it fails, the device is lost. */
    AbreastPluginStatus (*survey)(void *device, const AbreastPluginSubgraph *, AbreastPluginSink json,
                                  AbreastPluginFailure *);
    /* Compiles a subgraph of nodes that it takes. Several queues may run the executable at once. */
    AbreastPluginStatus (*compile)(void *device, const AbreastPluginSubgraph *, void **executable,
                                   AbreastPluginFailure *);
    /* Optional. Like `compile`, from what `export_blob` gave. A blob that is damaged or foreign is a failure. */
    AbreastPluginStatus (*import_blob)(void *device, const AbreastPluginSubgraph *, AbreastPluginBytes blob,
                                       void **executable, AbreastPluginFailure *);
    /* Optional. What the device's compiler made, and what it said. */
    AbreastPluginStatus (*export_blob)(void *executable, AbreastPluginSink blob, AbreastPluginFailure *);
    AbreastPluginStatus (*build_log)(void *executable, AbreastPluginSink text, AbreastPluginFailure *);
    /* Optional. Runs once, and times each step: [{"label": "conv + relu", "nodes": [0, 1], "nanoseconds": 900}] */
    AbreastPluginStatus (*profile)(const AbreastPluginCommand *execution, AbreastPluginSink json,
                                   AbreastPluginFailure *);
    /* Optional. Gives up what it can of its device memory until it next runs. It may be running now. */
    AbreastPluginStatus (*evict)(void *executable, AbreastPluginFailure *);

    /* Makes a queue, whose submissions run in order. */
    AbreastPluginStatus (*queue)(void *device, void **queue, AbreastPluginFailure *);
    /* Prepares commands, which run in order, for any number of submissions. */
    AbreastPluginStatus (*record)(void *queue, const AbreastPluginCommand *commands, size_t count, void **list,
                                  AbreastPluginFailure *);
    /* Starts a list after its queue's earlier submissions. A failure of the run itself belongs to the fence. */
    AbreastPluginStatus (*submit)(void *list, void **fence, AbreastPluginFailure *);
    /* Optional. Runs a list, whose queue is idle, and waits for it. */
    AbreastPluginStatus (*run)(void *list, AbreastPluginFailure *);
    /* Gives a submission's outcome, or ABREAST_PLUGIN_TIMEOUT. Zero polls, and UINT64_MAX waits for ever. */
    AbreastPluginStatus (*wait)(void *fence, uint64_t nanoseconds, AbreastPluginFailure *);
    /* Optional. How long a submission that succeeded took, by the device's clock. */
    AbreastPluginStatus (*elapsed)(void *fence, uint64_t *nanoseconds, AbreastPluginFailure *);
} AbreastPluginTable;

/* Returns a table that lasts for ever: that of the host's version, if the plugin has several. */
#if defined(_WIN32)
__declspec(dllexport)
#elif defined(__GNUC__)
__attribute__((visibility("default")))
#endif
const AbreastPluginTable *abreast_plugin(uint32_t host_version);

#ifdef __cplusplus
}
#endif

#endif
