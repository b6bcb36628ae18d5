/* What both stand-ins share: they are linked to VeriSilicon's driver, and answer some calls in its place. */
#pragma once

#include <VX/vx.h>
#include <VX/vx_khr_nn.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The driver's own function of this name. */
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

/* Ends the test if the back end breaks one of the imitated driver's rules. */
#define RULE(condition, rule) ((condition) ? (void)0 : (fprintf(stderr, "broken rule: %s\n", rule), abort()))

#define AMD_LEAKY_RELU 0xD1D009

static int has_layers;

vx_status vxQueryContext(vx_context context, vx_enum attribute, void *value, vx_size size) {
    vx_status status = REAL(vxQueryContext)(context, attribute, value, size);
    if (status == VX_SUCCESS && attribute == VX_CONTEXT_VENDOR_ID) *(vx_uint16 *)value = VX_ID_AMD;
    return status;
}

/* The back end turns Vivante's faulty rewrites off only when it knows whose driver this is. */
vx_graph vxCreateGraph(vx_context context) {
    static const char switches[] = "-transposeConv:0 -mergeTranspose:0";
    vx_graph graph = REAL(vxCreateGraph)(context);
    vxSetGraphAttribute(graph, VX_GRAPH_VSI_TRANSFORM_OPTIONS, switches, sizeof switches);
    return graph;
}

vx_status vxLoadKernels(vx_context context, const vx_char *module) {
    has_layers |= strcmp(module, LAYER_MODULE) == 0;
    return strcmp(module, LAYER_MODULE) == 0 ? VX_SUCCESS : VX_FAILURE;
}

vx_node vxActivationLayer(vx_graph graph, vx_tensor x, vx_enum function, vx_float32 a, vx_float32 b, vx_tensor y) {
    RULE(has_layers, "the layers' module is loaded first");
    vx_enum type = 0;
    vxQueryTensor(x, VX_TENSOR_DATA_TYPE, &type, sizeof type);
    /* A made-up gap, to show that a driver's log reaches the user. */
    if (function == VX_NN_ACTIVATION_HYPERBOLIC_TAN && type == VX_TYPE_FLOAT16) {
        vxAddLogEntry((vx_reference)graph, VX_ERROR_INVALID_TYPE, "no tanh in float16\n");
        return NULL;
    }
    if (function == AMD_LEAKY_RELU) return REAL(vxLeakyReluLayer)(graph, x, a, y);
    return REAL(vxActivationLayer)(graph, x, function, a, b, y);
}

/* AMD's function of this name takes its arguments in another order. */
vx_node vxBatchNormalizationLayer(vx_graph graph, vx_float32 epsilon, vx_tensor mean, vx_tensor variance,
                                  vx_tensor scale, vx_tensor shift, vx_tensor x, vx_tensor y) {
    RULE(0, "Vivante's functions are called only on its driver");
    return NULL;
}
