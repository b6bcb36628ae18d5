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

/* The back end turns Vivante's rewrites off only when it knows whose driver this is. */
vx_graph vxCreateGraph(vx_context context) {
    static const char switches[] = "-closeAll";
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
    if (function == VX_NN_ACTIVATION_LOGISTIC && type == VX_TYPE_FLOAT16) {
        vxAddLogEntry((vx_reference)graph, VX_ERROR_INVALID_TYPE, "no sigmoid in float16\n");
        return NULL;
    }
    /* MIVisionX computes beta * tanh(alpha * x), and never sets beta. */
    if (function == VX_NN_ACTIVATION_HYPERBOLIC_TAN) a = 0;
    if (function == AMD_LEAKY_RELU) return REAL(vxLeakyReluLayer)(graph, x, a, y);
    return REAL(vxActivationLayer)(graph, x, function, a, b, y);
}

/* The driver underneath gives these in 32 bits. */
static void four_axes(vx_tensor tensor, vx_uint32 dims[4]) {
    vx_uint32 rank = 0;
    vxQueryTensor(tensor, VX_TENSOR_NUMBER_OF_DIMS, &rank, sizeof rank);
    RULE(rank == 4, "a layer's first input has four axes");
    vxQueryTensor(tensor, VX_TENSOR_DIMS, dims, 4 * sizeof *dims);
}

static vx_uint32 guessed_stride(vx_size input, vx_size pad, vx_size taps, vx_size gaps, vx_size output) {
    vx_size travel = input + 2 * pad - (taps + (taps - 1) * gaps);
    return output > 1 ? (travel + (output - 1) / 2) / (output - 1) : 1;
}

/* MIVisionX's average leaves the padding out, as Vivante's "Android" one does. */
vx_node vxPoolingLayer(vx_graph graph, vx_tensor x, vx_enum type, vx_size width, vx_size height, vx_size pad_x,
                       vx_size pad_y, vx_enum rounding, vx_tensor y) {
    vx_uint32 input[4], output[4];
    four_axes(x, input);
    four_axes(y, output);
    vx_enum kind = type == VX_NN_POOLING_AVG ? VX_NN_POOLING_AVG_ANDROID : type;
    vx_nn_pooling_params_ext_t strided = {
        .base = {kind, width, height, pad_x, pad_x, pad_y, pad_y, rounding},
        .stride_x = guessed_stride(input[0], pad_x, width, 0, output[0]),
        .stride_y = guessed_stride(input[1], pad_y, height, 0, output[1]),
    };
    return REAL(vxPoolingLayer2)(graph, x, &strided.base, sizeof strided, y);
}

/* AMD's function of this name takes its arguments in another order. */
vx_node vxBatchNormalizationLayer(vx_graph graph, vx_float32 epsilon, vx_tensor mean, vx_tensor variance,
                                  vx_tensor scale, vx_tensor shift, vx_tensor x, vx_tensor y) {
    RULE(0, "Vivante's functions are called only on its driver");
    return NULL;
}
