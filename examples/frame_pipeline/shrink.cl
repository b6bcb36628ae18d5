// Turns each square of `scale` x `scale` RGBA pixels into one grey value from 0 to 1.
kernel void shrink(global const uchar4* frame, global float* image, uint scale) {
    uint x = get_local_id(0), y = get_local_id(1), side = get_local_size(0);
    float sum = 0;
    for (uint row = y * scale; row < (y + 1) * scale; row++) {
        for (uint column = x * scale; column < (x + 1) * scale; column++) {
            sum += dot(convert_float4(frame[row * side * scale + column]).xyz, (float3)(0.299f, 0.587f, 0.114f));
        }
    }
    image[y * side + x] = sum / (255 * scale * scale);
}
