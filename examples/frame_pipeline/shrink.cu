// Turns each square of `scale` x `scale` RGBA pixels into one grey value from 0 to 1.
extern "C" __global__ void shrink(const uchar4* frame, float* image, unsigned scale) {
    unsigned x = threadIdx.x, y = threadIdx.y, side = blockDim.x;
    float sum = 0;
    for (unsigned row = y * scale; row < (y + 1) * scale; row++) {
        for (unsigned column = x * scale; column < (x + 1) * scale; column++) {
            uchar4 pixel = frame[row * side * scale + column];
            sum += 0.299f * pixel.x + 0.587f * pixel.y + 0.114f * pixel.z;
        }
    }
    image[y * side + x] = sum / (255 * scale * scale);
}
