// The head of the one module that all .cu files form. device.py defines the capitalised sizes and
// the constants of the bounds.

typedef unsigned long long u64;

#define INF __int_as_float(0x7f800000)
#define IN_DOUBT 65535

// What the scores of one panel of neurons say about one pixel.
struct __align__(16) Verdict {
    float least;       // no neuron of the panel can score less
    float most;        // its best cannot score more
    float next_most;   // nor its second best
    unsigned rivals;   // a bit for each neuron that the panel's others do not rule out
};

__device__ inline long long thread_number() {
    return (long long)blockIdx.x * blockDim.x + threadIdx.x;
}

// A team is WIDE neighbouring threads, half a warp, which always take the same branches.
__device__ inline unsigned team_mask() { return 0xffffu << (threadIdx.x & WIDE); }

// Gives every thread of a team the sum, in the order of the CPU's `total`.
__device__ inline double team_total(double value) {
    for (int half = WIDE / 2; half; half /= 2)
        value = __dadd_rn(value, __shfl_xor_sync(team_mask(), value, half));
    return value;
}

// CuPy compiles with -ftz=true, under which a cast would turn a subnormal value into zero.
__device__ inline double widened(float value) {
    const int bits = __float_as_int(value), size = bits & 0x7fffffff;
    if (size == 0 || size >= 0x800000) return value;
    return (bits < 0 ? -size : size) * 1.4012984643248171e-45;  // 2^-149
}
