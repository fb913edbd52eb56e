// The float64 distance that decides, and the fixed-point sums. A team works on each pixel.

// Bit for bit the CPU's `squared_distance`. The compiler never fuses the _rn functions.
__device__ inline double squared_distance(const float* spectrum, const double* neuron, int bands) {
    const int whole = bands - bands % WIDE;
    double sum = 0;
#pragma unroll 4
    for (int k = threadIdx.x % WIDE; k < whole; k += WIDE) {
        const double difference = __dsub_rn(widened(spectrum[k]), neuron[k]);
        sum = __dadd_rn(sum, __dmul_rn(difference, difference));
    }
    sum = team_total(sum);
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

// `verdicts` points at this pixel's first. Rivals come in ascending order: the lowest wins a tie.
__device__ inline Nearest nearest(
    const float* spectrum, int bands, const double* weights, int neurons, const Verdict* verdicts,
    int pixels, float limit
) {
    Nearest found = {-1, -1, INF, INF};
    for (int panel = 0; panel * PANEL < neurons; panel++) {
        const Verdict verdict = verdicts[(long long)panel * pixels];
        for (unsigned left = verdict.least > limit ? 0 : verdict.rivals; left; left &= left - 1) {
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
    return found;
}

// `matches` is (3, pixels): the best neuron, the second, and the distance to the best.
extern "C" __global__ void match(
    const float* rows, int pixels, int bands, const double* weights, int neurons,
    const Verdict* verdicts, const float* limits, double* matches
) {
    const long long pixel = thread_number() / WIDE;
    if (pixel >= pixels) return;
    const Nearest found = nearest(
        rows + pixel * bands, bands, weights, neurons, verdicts + pixel, pixels, limits[pixel]);
    if (threadIdx.x % WIDE) return;
    matches[pixel] = found.best;
    matches[pixels + pixel] = found.second;
    matches[2LL * pixels + pixel] = sqrt(found.least);
}

// Moves each pixel from the neuron that `held` it, which is `neurons` at first, to its best one.
// `totals` is (neurons + 1, bands + 1), as in fixed_point.py. Integers add in any order.
extern "C" __global__ void move_changed(
    const float* rows, int pixels, int bands, const double* weights, int neurons,
    const Verdict* verdicts, const float* limits, const unsigned short* best, unsigned short* held,
    const double* scales, long long* totals
) {
    const long long pixel = thread_number() / WIDE;
    if (pixel >= pixels) return;
    const float* spectrum = rows + pixel * bands;
    const int from = held[pixel];
    int to = best[pixel];
    if (to == IN_DOUBT)
        to = nearest(spectrum, bands, weights, neurons, verdicts + pixel, pixels, limits[pixel]).best;
    if (to == from) return;
    u64* source = (u64*)totals + (long long)from * (bands + 1);
    u64* target = (u64*)totals + (long long)to * (bands + 1);
    for (int k = threadIdx.x % WIDE; k <= bands; k += WIDE) {
        const long long amount = k < bands ? (long long)(widened(spectrum[k]) * scales[k]) : 1;
        if (!amount) continue;
        atomicAdd(target + k, (u64)amount);
        if (from < neurons) atomicAdd(source + k, (u64)-amount);
    }
    __syncwarp(team_mask());  // all have read `held`
    if (threadIdx.x % WIDE == 0) held[pixel] = to;
}
