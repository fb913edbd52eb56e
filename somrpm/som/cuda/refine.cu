// The float64 distance that decides, and the fixed-point sums. A group works on each query.

#define AT_ONCE 8  // values that a thread loads before it adds any, so that it waits only once

// A group is WIDE neighboring threads, half a warp, which always take the same branches.
__device__ inline unsigned group_mask() { return 0xffffu << (threadIdx.x & WIDE); }

__device__ inline int group_count() { return gridDim.x * blockDim.x / WIDE; }

// Gives every thread of a group the sum, in the order of the CPU's `total`.
__device__ inline double group_total(double value) {
    for (int half = WIDE / 2; half; half /= 2)
        value = __dadd_rn(value, __shfl_xor_sync(group_mask(), value, half));
    return value;
}

// Bit for bit the CPU's `squared_distance`. The compiler never fuses the _rn functions.
__device__ inline double squared_distance(const float* spectrum, const double* neuron, int bands) {
    const int whole = bands - bands % WIDE;
    double sum = 0;
#pragma unroll 8
    for (int k = threadIdx.x % WIDE; k < whole; k += WIDE) {
        const double difference = __dsub_rn(widened(spectrum[k]), neuron[k]);
        sum = __dadd_rn(sum, __dmul_rn(difference, difference));
    }
    sum = group_total(sum);
    for (int k = whole; k < bands; k++) {
        const double difference = __dsub_rn(widened(spectrum[k]), neuron[k]);
        sum = __dadd_rn(sum, __dmul_rn(difference, difference));
    }
    return sum;
}

struct Nearest {
    int best, second;
    double least, next_least;
};

// Candidates come in ascending order, so the lowest wins a tie.
__device__ inline Nearest nearest(
    const float* rows, int pixels, int bands, const double* weights, int neurons,
    const PanelBounds* bounds, Query asked
) {
    const float* spectrum = rows + (long long)asked.pixel * bands;
    const int run = region_panels(neurons);
    Nearest found = {-1, -1, INF, INF};
    for (; asked.regions; asked.regions &= asked.regions - 1) {
        const int first = (__ffs(asked.regions) - 1) * run;
        for (int panel = first; panel < min(first + run, parts(neurons, PANEL)); panel++) {
            const PanelBounds bound = bounds[(long long)panel * pixels + asked.pixel];
            if (bound.least > asked.limit) continue;
            for (unsigned left = bound.candidates; left; left &= left - 1) {
                const int j = panel * PANEL + __ffs(left) - 1;
                const double distance =
                    squared_distance(spectrum, weights + (long long)j * bands, bands);
                if (found.best < 0) found.best = j;
                if (distance < found.least) {
                    found = {j, found.best, distance, found.least};
                } else if (distance < found.next_least) {
                    found.second = j;
                    found.next_least = distance;
                }
            }
        }
    }
    return found;
}

// `matches` is (pixels, 3): the best neuron, the second, and the distance to the best.
extern "C" __global__ void match(
    const float* rows, int pixels, int bands, const double* weights, int neurons,
    const PanelBounds* bounds, const Query* queries, const int* query_count, double* matches
) {
    for (int index = thread_number() / WIDE; index < *query_count; index += group_count()) {
        const Query asked = queries[index];
        const Nearest found = nearest(rows, pixels, bands, weights, neurons, bounds, asked);
        if (threadIdx.x % WIDE) continue;
        double* own = matches + 3LL * asked.pixel;
        own[0] = found.best;
        own[1] = found.second;
        own[2] = sqrt(found.least);
    }
}

// Moves each pixel from the neuron that `assigned` it, which is `neurons` at first, to its BMU.
// `totals` is (neurons + 1, bands + 1), as in search/accumulator.py. Integers add in any order.
extern "C" __global__ void move_changed(
    const float* __restrict__ rows, int pixels, int bands, const double* weights, int neurons,
    const PanelBounds* bounds, const Query* queries, const int* query_count,
    unsigned short* assigned, const double* __restrict__ scales, long long* totals
) {
    for (int index = thread_number() / WIDE; index < *query_count; index += group_count()) {
        const Query asked = queries[index];
        const int from = assigned[asked.pixel];
        int to = asked.best;
        if (to < 0) to = nearest(rows, pixels, bands, weights, neurons, bounds, asked).best;
        if (to == from) continue;
        const float* spectrum = rows + (long long)asked.pixel * bands;
        u64* source = (u64*)totals + (long long)from * (bands + 1);
        u64* target = (u64*)totals + (long long)to * (bands + 1);
        for (int start = threadIdx.x % WIDE; start <= bands; start += AT_ONCE * WIDE) {
            long long amounts[AT_ONCE];
#pragma unroll
            for (int turn = 0, k = start; turn < AT_ONCE; turn++, k += WIDE)
                amounts[turn] =
                    k < bands ? (long long)(widened(spectrum[k]) * scales[k]) : k == bands;
#pragma unroll
            for (int turn = 0, k = start; turn < AT_ONCE; turn++, k += WIDE) {
                if (amounts[turn]) atomicAdd(target + k, (u64)amounts[turn]);
                if (amounts[turn] && from < neurons) atomicAdd(source + k, (u64)-amounts[turn]);
            }
        }
        __syncwarp(group_mask());  // all have read `assigned`
        if (threadIdx.x % WIDE == 0) assigned[asked.pixel] = to;
    }
}
