// Pixels and neurons as integers of two 8-bit digits, which tensor cores multiply without rounding.
//
// Write y and v for a pixel and a neuron of n bands, centered and scaled. The nearest neuron has
// the least score |v|^2 - 2 y.v. With a step for each row, y = s (q + a) and v = t (p + b), where q
// and p are integers and no entry of a or b exceeds 1/2. So |v|^2 - 2 s t q.p misses the score by
// at most
//
//     s t (|q|_1 + |p|_1 + n / 2).
//
// score.cu joins the digits' products in float32. That adds under s t (|p|_1 / 200 + n + 512), and
// the two rows' `slack` covers both. Each of the few other roundings, and that of the float64
// distance, is under 2^-23 (|y|^2 + |v|^2): the two rows' `margin` covers eight of them.

#define TOP 32639          // 127 * 256 + 127
#define LEAST_STEP 1e-12   // so that s t is a normal float32
#define FAR_SQUARE 1e30    // so that nothing overflows
#define MOST_BANDS 65536   // so that the digits' products fit 32 bits

// The step, the two error terms and the squared length of one row.
struct __align__(16) RowScale {
    float step, slack, margin, square;
};

// A fragment is one digit of FRAGMENT_ROWS rows and FRAGMENT_BANDS bands, as four words for each
// thread of a warp. Rows r and r + 8 go to threads 4 r to 4 r + 3. The high digits come first.
struct Fragment {
    int4 words[WARP];
};

// The instruction wants a pixel's two words apart, and a neuron's side by side.
template <bool Pixel>
__device__ inline int place_in_fragment(int row, int band) {
    const int thread = row % 8 * 4 + band / 4 % 4, lower = row / 8, later = band / 16;
    return 16 * thread + 4 * (Pixel ? 2 * later + lower : 2 * lower + later) + band % 4;
}

// A warp a row. A row for which the bound fails gets an infinite slack, and so rules nothing out.
template <bool Pixel, class Value>
__device__ inline void digitize(
    const Value* rows, int count, int bands, const double* center, double scale,
    Fragment* fragments, RowScale* row_scales
) {
    const long long row = thread_number() / WARP;
    const int lane = threadIdx.x % WARP, depth = parts(bands, FRAGMENT_BANDS);
    if (row >= count) return;
    const Value* own = rows + row * bands;
    double peak = 0, square = 0;
#pragma unroll 8
    for (int k = lane; k < bands; k += WARP) {
        const double value = (widened(own[k]) - center[k]) * scale;
        peak = fmax(peak, fabs(value));
        square += value * value;
    }
    for (int half = WARP / 2; half; half /= 2) {
        peak = fmax(peak, __shfl_xor_sync(WHOLE_WARP, peak, half));
        square += __shfl_xor_sync(WHOLE_WARP, square, half);
    }
    const bool bounded = square < FAR_SQUARE && bands <= MOST_BANDS;
    const float step = bounded ? fmax(peak / TOP, LEAST_STEP) : 1;
    const double steps = scale / step;
    signed char* digits = (signed char*)(fragments + row / FRAGMENT_ROWS * depth * 2) +
                          place_in_fragment<Pixel>(row % FRAGMENT_ROWS, lane);
    int sizes = 0;
#pragma unroll 8
    for (int k = lane; k < depth * FRAGMENT_BANDS;
         k += FRAGMENT_BANDS, digits += 2 * sizeof(Fragment)) {
        const int whole = bounded && k < bands ? rint((widened(own[k]) - center[k]) * steps) : 0;
        const int high = (whole + 128) >> 8;
        digits[0] = high;
        digits[sizeof(Fragment)] = whole - 256 * high;
        sizes += abs(whole);
    }
    for (int half = WARP / 2; half; half /= 2) sizes += __shfl_xor_sync(WHOLE_WARP, sizes, half);
    if (lane) return;
    const RowScale found =
        {step, 1.01f * sizes + bands + 256, (float)(square * 1e-6), (float)square};
    row_scales[row] = bounded ? found : RowScale{1, INF, 0, 0};
}

extern "C" __global__ void digitize_pixels(
    const float* rows, int count, int bands, const double* center, double scale,
    Fragment* fragments, RowScale* row_scales
) {
    digitize<true>(rows, count, bands, center, scale, fragments, row_scales);
}

extern "C" __global__ void digitize_neurons(
    const double* rows, int count, int bands, const double* center, double scale,
    Fragment* fragments, RowScale* row_scales
) {
    digitize<false>(rows, count, bands, center, scale, fragments, row_scales);
}
