// Writes valid indices, and counts its runs.
extern "C" __global__ void choose_rows(int* count, long long* indices) {
    indices[threadIdx.x] = threadIdx.x % 16;
    if (threadIdx.x == 0) *count += 1;
}

__device__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

// Keeps its stream busy.
extern "C" __global__ void linger(unsigned long long nanoseconds) {
    for (unsigned long long start = now(); now() - start < nanoseconds;) {}
}
