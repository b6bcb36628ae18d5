/* Poses as AMD's MIVisionX: its vendor id, its four axes, and its guess at a stride. */
#define _GNU_SOURCE
#define LAYER_MODULE "vx_nn"
#include "pose.h"

vx_node vxConvolutionLayer(vx_graph graph, vx_tensor x, vx_tensor weights, vx_tensor bias,
                           const vx_nn_convolution_params_t *how, vx_size size, vx_tensor y) {
    vx_uint32 input[4], taps[4], output[4];
    RULE(size == sizeof *how, "a convolution takes the standard structure");
    four_axes(x, input);
    four_axes(weights, taps);
    four_axes(y, output);
    vx_nn_convolution_params_ext2_t strided = {
        .ext = {.khr = *how, .padding_x_right = how->padding_x, .padding_y_bottom = how->padding_y, .pad_mode = VX_PAD_CONSTANT},
        .stride_x = guessed_stride(input[0], how->padding_x, taps[0], how->dilation_x, output[0]),
        .stride_y = guessed_stride(input[1], how->padding_y, taps[1], how->dilation_y, output[1]),
    };
    return REAL(vxConvolutionLayer)(graph, x, weights, bias, &strided.ext.khr, sizeof strided, y);
}

vx_node vxFullyConnectedLayer(vx_graph graph, vx_tensor x, vx_tensor weights, vx_tensor bias, vx_enum overflow,
                              vx_enum rounding, vx_tensor y) {
    vx_uint32 input[4], output[4];
    four_axes(x, input);
    four_axes(y, output);
    RULE(input[3] == output[3] && output[0] == 1 && output[1] == 1, "a product's batch is its last axis");
    return REAL(vxFullyConnectedLayer)(graph, x, weights, bias, overflow, rounding, y);
}

vx_node vxTensorAddNode(vx_graph graph, vx_tensor a, vx_tensor b, vx_enum overflow, vx_tensor y) {
    vx_uint32 input[4];
    four_axes(a, input);
    return REAL(vxTensorAddNode)(graph, a, b, overflow, y);
}

vx_node vxTensorTransposeNode(vx_graph graph, vx_tensor x, vx_tensor y, vx_size first, vx_size second) {
    RULE(0, "MIVisionX has no transpose");
    return NULL;
}
