#version 450
// Swaps an image's axes.
layout(local_size_x = 4, local_size_y = 2) in;
layout(binding = 0, rgba8) uniform readonly image2D from;
layout(binding = 1, rgba32f) uniform writeonly image2D to;

void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy);
    imageStore(to, at.yx, imageLoad(from, at));
}
