// The neurons as float32 panels with their slacks. search/probe.py derives the bounds.

__device__ inline float slack_of(double length, double tail, double error, int bands) {
    const double rounding = SAFETY * (error + 1e-10 * bands) / SHARE;
    return length < FAR * FAR ? (float)(SAFETY * sqrt(4 * tail + rounding * rounding)) : INF;
}

// A block a neuron. Panels are (panels, width, PANEL). `basis` is (HEAD, bands), or null.
extern "C" __global__ void lay_out(
    const double* weights, int bands, const float* centre, double scale, double band_rounding,
    float* lengths, float* panels, float* slacks,
    const double* basis, float* head_panels, float* head_slacks
) {
    __shared__ double heads[HEAD];
    const int neuron = blockIdx.x, lane = threadIdx.x % WIDE;
    const long long panel = neuron / PANEL;
    const double* own = weights + (long long)neuron * bands;

    for (int k = threadIdx.x; k < bands; k += blockDim.x)
        panels[(panel * bands + k) * PANEL + neuron % PANEL] =
            (float)(-2 * (own[k] - centre[k]) * scale);
    for (int h = threadIdx.x / WIDE; basis && h < HEAD; h += blockDim.x / WIDE) {
        double head = 0;
        for (int k = lane; k < bands; k += WIDE)
            head += (own[k] - centre[k]) * scale * basis[h * bands + k];
        head = team_total(head);
        if (lane == 0) heads[h] = head;
    }
    __syncthreads();
    if (threadIdx.x >= WIDE) return;

    double length = 0;
    for (int k = lane; k < bands; k += WIDE) {
        const double moved = (own[k] - centre[k]) * scale;
        length += moved * moved;
    }
    length = team_total(length);
    if (lane) return;
    const double size = length + 2 * sqrt(length);
    lengths[neuron] = (float)length;
    slacks[neuron] = slack_of(length, 0, band_rounding * size, bands);
    if (!basis) return;

    double tail = length, spread = 0;
    for (int h = 0; h < HEAD; h++) {
        head_panels[(panel * HEAD + h) * PANEL + neuron % PANEL] = (float)(-2 * heads[h]);
        tail -= heads[h] * heads[h];
        spread += fabs(heads[h]);
    }
    const double error = HEAD_ROUNDING * size + 2 * band_rounding * spread;
    head_slacks[neuron] = slack_of(length, fmax(tail, 0.0), error, bands);
}
