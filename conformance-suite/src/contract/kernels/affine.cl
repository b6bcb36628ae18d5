// Multiplies a grid of words by a factor, and adds them to another.
kernel void affine(global const uint* from, uint factor, global uint* to, uint width) {
    size_t at = get_global_id(1) * width + get_global_id(0);
    to[at] += from[at] * factor;
}
