// Multiplies a grid of words by a factor, and adds them to another.
extern "C" __global__ void affine(const unsigned* from, unsigned factor, unsigned* to, unsigned width) {
    unsigned at = (blockIdx.y * blockDim.y + threadIdx.y) * width + blockIdx.x * blockDim.x + threadIdx.x;
    to[at] += from[at] * factor;
}
