"""Standard operators: recurrent layers, old opsets and awkward attributes."""

from collections.abc import Iterator

import numpy as np

from .case import Attributes, Case, Operands, float32s, floats, int32s, ints

INT64 = np.iinfo(np.int64)


def cases() -> Iterator[Case]:
    yield from recurrent()
    yield from attributes()
    yield from resize()


def recurrent() -> Iterator[Case]:
    def layer(gates: int) -> Operands:
        weights: Operands = [floats(2, gates * 4, 6) / 2, floats(2, gates * 4, 4) / 2, floats(2, gates * 8)]
        return [floats(5, 3, 6), *weights, int32s(5, 2, 4), floats(2, 3, 4)]

    both = {"direction": "bidirectional", "hidden_size": 4}
    yield Case("lstm", "LSTM", [*layer(4), floats(2, 3, 4), floats(2, 12)], both, "y,h,c")
    yield Case("gru", "GRU", layer(3), both, "y,h")
    yield Case("gru_linear_before_reset", "GRU", layer(3), {**both, "linear_before_reset": 1}, "y,h")
    yield Case("rnn", "RNN", layer(1), {**both, "activations": ["Relu", "Tanh"], "clip": 1.5}, "y,h")


def attributes() -> Iterator[Case]:
    image = floats(1, 2, 7, 6)
    yield Case("softmax_11_flattens", "Softmax", [image], opset=11)
    yield Case("clip_6", "Clip", [image], {"min": -0.5}, opset=9)
    yield Case("pad_2", "Pad", [image], {"pads": [0, 0, 1, -2, 0, 0, 2, 1], "value": 3.0}, opset=9)
    yield Case("slice_1", "Slice", [image], {"starts": [-3], "ends": [100], "axes": [2]}, opset=9)
    yield Case(
        "slice_extremes", "Slice", [image, ints(-1, INT64.min), ints(INT64.min, INT64.max), ints(2, 3), ints(-2, 4)]
    )
    yield Case("conv_same_lower", "Conv", [image, floats(3, 2, 2, 4)], {"auto_pad": "SAME_LOWER", "strides": [2, 1]})
    yield Case("pool_same_lower", "AveragePool", [image], {"auto_pad": "SAME_LOWER", "kernel_shape": [2, 2]})
    yield Case("global_lp_pool", "GlobalLpPool", [image], {"p": 3})
    yield Case("einsum_of_three", "Einsum", [image, floats(6, 4), floats(1, 4, 7)], {"equation": "...ij,jk,aki->a...k"})

    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    unpooled: Operands = [floats(1, 2, 2, 1), ints(1, 13, 18, 25).reshape(1, 2, 2, 1), ints(1, 2, 5, 3)]
    yield Case("max_unpool_to_odd_extents", "MaxUnpool", unpooled, halving)
    per_element: Operands = [floats(2, 7, 6), floats(2, 7, 6), floats(2, 7, 6), np.abs(floats(2, 7, 6))]
    yield Case("batch_norm_7_not_spatial", "BatchNormalization", [image, *per_element], {"spatial": 0}, opset=7)


def resize() -> Iterator[Case]:
    """Each scale gives a fractional extent, at which the coordinate transformations differ most."""
    image = floats(1, 2, 7, 6)
    region = float32s(0, 0, 0.3, -0.1, 1, 1, 0.9, 1.2)

    def scaled(name: str, height: float, width: float, attributes: Attributes) -> Case:
        return Case(f"resize_{name}", "Resize", [image, region, float32s(1, 1, height, width)], attributes)

    transformations = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for name in [*transformations, "tf_crop_and_resize"]:
        transformed = {"coordinate_transformation_mode": name, "extrapolation_value": 3.0}
        for mode in ["nearest", "linear", "cubic"]:
            yield scaled(f"{name}_{mode}", 0.65, 1.45, {**transformed, "mode": mode})
        yield scaled(f"{name}_to_one_row", 0.2, 0.55, {**transformed, "mode": "linear"})
    for mode in ["floor", "ceil"]:
        yield scaled(f"nearest_{mode}", 0.65, 1.45, {"nearest_mode": mode})
    for mode in ["round_prefer_floor", "round_prefer_ceil"]:
        yield Case(f"resize_tie_{mode}", "Resize", [image, None, None, ints(1, 2, 14, 3)], {"nearest_mode": mode})
    for mode in ["linear", "cubic"]:
        yield scaled(f"antialias_{mode}", 0.45, 0.7, {"mode": mode, "antialias": 1})
    yield scaled("exclude_outside", 1.45, 0.7, {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5})

    aligned = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    for policy in ["not_larger", "not_smaller"]:
        proportional = {**aligned, "axes": [3, 2], "keep_aspect_ratio_policy": policy}
        yield Case(f"resize_{policy}", "Resize", [image, None, None, ints(4, 9)], proportional)
    yield Case("resize_from_one_row", "Resize", [floats(1, 2, 1, 6), None, None, ints(1, 2, 3, 4)], aligned)
    symmetric = {"coordinate_transformation_mode": "half_pixel_symmetric", "nearest_mode": "ceil"}
    yield Case("resize_position_of_zero", "Resize", [floats(1, 1, 3, 6), None, float32s(1, 1, 1.5, 0.5)], symmetric)
    yield Case("upsample_9", "Upsample", [image, float32s(1, 1, 2, 1.5)], {"mode": "linear"}, opset=9)
    yield Case("resize_10_nearest", "Resize", [image, float32s(1, 1, 0.65, 1.45)], opset=10)
