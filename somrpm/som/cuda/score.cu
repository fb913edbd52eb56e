// The integer product, with the bounds of digits.cu tested while it is still in registers.

#define STACK (WARP_PIXELS / FRAGMENT_ROWS)  // fragments of pixels that a warp holds
#define OCTETS (PANEL / 8)

// Adds the product of 16 pixels and one half of a fragment of neurons. Thread 4 r + c gets those of
// pixel r, and then pixel r + 8, with neurons 2 c and 2 c + 1.
__device__ __forceinline__ void multiply_add(
    const Fragment& pixels, const Fragment& neurons, int half, int (&sums)[4]
) {
    const int lane = threadIdx.x % WARP;
#if __CUDA_ARCH__ >= TENSOR_ARCHITECTURE
    const int4 a = pixels.words[lane], b = neurons.words[lane];
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(half ? b.z : b.x), "r"(half ? b.w : b.y));
#else
#pragma unroll 1
    for (int part = 0; part < 4; part++) {
        const int4 a = pixels.words[lane / 4 * 4 + part];
#pragma unroll
        for (int side = 0; side < 2; side++) {
            const int4 b = neurons.words[lane % 4 * 8 + 4 * side + part];
            const int early = half ? b.z : b.x, late = half ? b.w : b.y;
            sums[side] = __dp4a(a.x, early, __dp4a(a.z, late, sums[side]));
            sums[2 + side] = __dp4a(a.y, early, __dp4a(a.w, late, sums[2 + side]));
        }
    }
#endif
}

__device__ inline float quad_least(float value) {
    value = fminf(value, __shfl_xor_sync(WHOLE_WARP, value, 1));
    return fminf(value, __shfl_xor_sync(WHOLE_WARP, value, 2));
}

// Four threads hold a pixel's bounds for one panel, two neurons of each octet a thread.
__device__ __forceinline__ PanelBounds panel_bounds(
    const float (&lower)[2 * OCTETS], const float (&upper)[2 * OCTETS], float margin, int detailed
) {
    float least = INF, most = INF, next_most = INF;
#pragma unroll
    for (int j = 0; j < 2 * OCTETS; j++) least = fminf(least, lower[j]);
    if (detailed) {
#pragma unroll
        for (int j = 0; j < 2 * OCTETS; j++) {
            next_most = fminf(next_most, fmaxf(most, upper[j]));
            most = fminf(most, upper[j]);
        }
        for (int other = 1; other < 4; other *= 2) {
            const float theirs = __shfl_xor_sync(WHOLE_WARP, most, other);
            next_most = fminf(next_most, __shfl_xor_sync(WHOLE_WARP, next_most, other));
            next_most = fminf(next_most, fmaxf(most, theirs));
            most = fminf(most, theirs);
        }
    } else {
#pragma unroll
        for (int j = 0; j < 2 * OCTETS; j++) most = fminf(most, upper[j]);
        most = quad_least(most);
    }
    // The pixel's margin is the same on both sides of every comparison.
    PanelBounds bound = {quad_least(least), most + 2 * margin, next_most + 2 * margin, 0};
    const float limit = detailed ? bound.next_most : bound.most;
#pragma unroll
    for (int j = 0; j < 2 * OCTETS; j++)
        if (lower[j] <= limit) bound.candidates |= 1u << (j / 2 * 8 + j % 2);
    bound.candidates <<= threadIdx.x % 4 * 2;
    bound.candidates |= __shfl_xor_sync(WHOLE_WARP, bound.candidates, 1);
    bound.candidates |= __shfl_xor_sync(WHOLE_WARP, bound.candidates, 2);
    return bound;
}

// A warp takes WARP_PIXELS pixels and a panel. Neighboring warps share one or the other, and find
// it in the cache. `bounds` is (panels, pixels). Beyond the last neuron, squares are infinite.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) score(
    const Fragment* __restrict__ pixel_fragments, const RowScale* __restrict__ pixel_scales,
    int pixels, const Fragment* __restrict__ neuron_fragments,
    const RowScale* __restrict__ neuron_scales, int neurons, int bands, int detailed,
    PanelBounds* bounds, int* query_count
) {
    if (thread_number() == 0) *query_count = 0;
    const int warp = thread_number() / WARP, lane = threadIdx.x % WARP;
    const int panels = parts(neurons, PANEL), panel = warp / TILE_WARPS % panels;
    const int first = (warp / TILE_WARPS / panels * TILE_WARPS + warp % TILE_WARPS) * WARP_PIXELS;
    if (first >= pixels) return;

    const int stride = 2 * parts(bands, FRAGMENT_BANDS);
    const Fragment* own = pixel_fragments + (long long)(first / FRAGMENT_ROWS) * stride;
    const Fragment* theirs = neuron_fragments + (long long)panel * (PANEL / FRAGMENT_ROWS) * stride;
    int high[STACK][OCTETS][4] = {}, mixed[STACK][OCTETS][4] = {}, low[STACK][OCTETS][4] = {};
#pragma unroll 1
    for (int k = 0; k < stride; k += 2) {
#pragma unroll
        for (int i = 0; i < STACK; i++) {
#pragma unroll
            for (int j = 0; j < OCTETS; j++) {
                const Fragment *a = own + i * stride + k, *b = theirs + j / 2 * stride + k;
                multiply_add(a[0], b[0], j % 2, high[i][j]);
                multiply_add(a[0], b[1], j % 2, mixed[i][j]);
                multiply_add(a[1], b[1], j % 2, low[i][j]);
                multiply_add(a[1], b[0], j % 2, mixed[i][j]);
            }
        }
    }

    RowScale against[2 * OCTETS];
#pragma unroll
    for (int j = 0; j < 2 * OCTETS; j++)
        against[j] = neuron_scales[panel * PANEL + j / 2 * 8 + lane % 4 * 2 + j % 2];
#pragma unroll
    for (int row = 0; row < 2 * STACK; row++) {
        const int pixel = first + 8 * row + lane / 4, i = row / 2;
        const RowScale row_scale = pixel_scales[min(pixel, pixels - 1)];
        float lower[2 * OCTETS], upper[2 * OCTETS];
#pragma unroll
        for (int j = 0; j < 2 * OCTETS; j++) {
            const int at = row % 2 * 2 + j % 2;
            const int rest = mixed[i][j / 2][at] + (low[i][j / 2][at] >> 8);
            const float product = fmaf(high[i][j / 2][at], 256, rest);  // q.p / 256
            const float steps = row_scale.step * against[j].step;
            const float guess = fmaf(-512 * steps, product, against[j].square);
            const float error = fmaf(steps, row_scale.slack + against[j].slack, against[j].margin);
            lower[j] = guess - error;
            upper[j] = guess + error;
        }
        PanelBounds bound = panel_bounds(lower, upper, row_scale.margin, detailed);
        bound.candidates &= 0xffffffffu >> max((panel + 1) * PANEL - neurons, 0);
        if (lane % 4 == 0 && pixel < pixels) bounds[(long long)panel * pixels + pixel] = bound;
    }
}

// A thread a pixel. Lists, in any order, all pixels but those that provably stay with the neuron
// that `assigned` them. Where `assigned` is null, the second best is wanted too.
extern "C" __global__ void shortlist(
    const PanelBounds* __restrict__ bounds, int pixels, int neurons, const unsigned short* assigned,
    Query* queries, int* query_count
) {
    const int pixel = thread_number(), panels = parts(neurons, PANEL), run = region_panels(neurons);
    if (pixel >= pixels) return;
    float most = INF, next_most = INF;
#pragma unroll 8
    for (int panel = 0; panel < panels; panel++) {
        const PanelBounds bound = bounds[(long long)panel * pixels + pixel];
        next_most = fminf(fminf(next_most, bound.next_most), fmaxf(most, bound.most));
        most = fminf(most, bound.most);
    }
    Query found = {pixel, -1, assigned ? most : next_most, 0};
    int candidates = 0;
#pragma unroll 8
    for (int panel = 0; panel < panels; panel++) {
        const PanelBounds bound = bounds[(long long)panel * pixels + pixel];
        if (bound.least > found.limit || !bound.candidates) continue;
        candidates += __popc(bound.candidates);
        found.best = candidates > 1 ? -1 : panel * PANEL + __ffs(bound.candidates) - 1;
        found.regions |= 1u << panel / run;
    }
    if (!assigned || assigned[pixel] != found.best) queries[atomicAdd(query_count, 1)] = found;
}
