// The start of the one module that all .cu files form. device.py defines the capitalised sizes.

typedef unsigned long long u64;

#define INF __int_as_float(0x7f800000)
#define WARP 32
#define WHOLE_WARP 0xffffffffu

// What the scores of one panel of neurons say about one pixel.
struct __align__(16) PanelBounds {
    float least;       // no neuron of the panel can score less
    float most;        // its best cannot score more
    float next_most;   // nor its second best
    unsigned candidates;   // a bit for each neuron that the panel's others do not rule out
};

// A pixel that must be looked at again, or that changes neuron.
struct __align__(16) Query {
    int pixel;
    int best;           // or -1 if several candidates are left
    float limit;        // the score that a candidate must reach
    unsigned regions;   // a bit for each run of `region_panels` panels that holds a candidate
};

__device__ inline int parts(int count, int size) { return (count + size - 1) / size; }

__device__ inline int region_panels(int neurons) { return parts(neurons, 32 * PANEL); }

__device__ inline long long thread_number() {
    return (long long)blockIdx.x * blockDim.x + threadIdx.x;
}

// CuPy compiles with -ftz=true, under which a cast would turn a subnormal value into zero.
__device__ inline double widened(float value) {
    const int bits = __float_as_int(value), size = bits & 0x7fffffff;
    if (size == 0 || size >= 0x800000) return value;
    return (bits < 0 ? -size : size) * 1.4012984643248171e-45;  // 2^-149
}

__device__ inline double widened(double value) { return value; }
