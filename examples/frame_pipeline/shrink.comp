#version 450
// Turns each square of `scale` x `scale` RGBA pixels into one grey value from 0 to 1.
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) readonly buffer Frame { uint frame[]; };
layout(binding = 1) writeonly buffer Image { float image[]; };
layout(push_constant) uniform Values { uint scale; };

void main() {
    uint x = gl_LocalInvocationID.x, y = gl_LocalInvocationID.y, side = gl_WorkGroupSize.x;
    float sum = 0;
    for (uint row = y * scale; row < (y + 1) * scale; row++) {
        for (uint column = x * scale; column < (x + 1) * scale; column++) {
            sum += dot(unpackUnorm4x8(frame[row * side * scale + column]).rgb, vec3(0.299, 0.587, 0.114));
        }
    }
    image[y * side + x] = sum / (scale * scale);
}
