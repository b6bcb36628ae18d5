#version 450
// Multiplies a grid of words by a factor, and adds them to another.
layout(local_size_x = 4, local_size_y = 2) in;
layout(binding = 0) readonly buffer From { uint from[]; };
layout(binding = 1) buffer To { uint to[]; };
layout(push_constant) uniform Values { uint factor; uint width; };

void main() {
    uint at = gl_GlobalInvocationID.y * width + gl_GlobalInvocationID.x;
    to[at] += from[at] * factor;
}
