// The float32 product, with the bounds tested while the scores are still in registers.

#define OWN (TILE / THREADS)  // pixels a thread
#define STEP 32               // values of a pixel in shared memory at once: a warp reads them

// Adds (rows - centre) * scale times one panel to `sums`, and the squares to `squares`, for this
// thread's pixels of the tile that starts at `first`. All threads of the block must call it.
__device__ __forceinline__ void multiply(
    const float* __restrict__ rows, int pixels, int width, int first, const float* centre,
    float scale, const float* __restrict__ panel, float (&sums)[OWN][PANEL], float (&squares)[OWN]
) {
    __shared__ float tile[TILE][STEP + 1];  // an odd length, so that a column spans all banks
    __shared__ float4 factors[STEP * PANEL / 4];
    const int column = threadIdx.x % STEP;
    for (int start = 0; start < width; start += STEP) {
        const int steps = min(STEP, width - start), band = min(start + column, width - 1);
        const float origin = centre ? centre[band] : 0.0f;
        __syncthreads();
#pragma unroll 16
        for (int turn = 0; turn < TILE * STEP / THREADS; turn++) {
            const int row = turn * (THREADS / STEP) + threadIdx.x / STEP;
            const long long pixel = min(first + row, pixels - 1);
            tile[row][column] = (rows[pixel * width + band] - origin) * scale;
        }
        for (int i = threadIdx.x; i < steps * PANEL / 4; i += THREADS)
            factors[i] = ((const float4*)panel)[start * (PANEL / 4) + i];
        __syncthreads();
#pragma unroll 4
        for (int k = 0; k < steps; k++) {
#pragma unroll
            for (int own = 0; own < OWN; own++) {
                const float value = tile[own * THREADS + threadIdx.x][k];
                squares[own] = fmaf(value, value, squares[own]);
#pragma unroll
                for (int j = 0; j < PANEL; j += 4) {
                    const float4 four = factors[k * (PANEL / 4) + j / 4];
                    sums[own][j] = fmaf(value, four.x, sums[own][j]);
                    sums[own][j + 1] = fmaf(value, four.y, sums[own][j + 1]);
                    sums[own][j + 2] = fmaf(value, four.z, sums[own][j + 2]);
                    sums[own][j + 3] = fmaf(value, four.w, sums[own][j + 3]);
                }
            }
        }
    }
}

__device__ inline float reach_of(float square, float tail, float margin) {
    return square < (float)(FAR * FAR) ? sqrtf(fmaf(square + 1.0f, margin, tail)) : INF;
}

// A whole search that follows a screened one runs only if that left too many distances to take.
__device__ inline bool needless(const u64* screened_looks, long long bearable) {
    return screened_looks && *screened_looks <= (u64)bearable;
}

// A block a tile. `basis` is one panel, as HEAD equals PANEL.
extern "C" __global__ void __launch_bounds__(THREADS) project(
    const float* rows, int pixels, int bands, const float* centre, float scale, const float* basis,
    float margin, float* heads, float* reaches
) {
    float sums[OWN][PANEL] = {}, squares[OWN] = {};
    multiply(rows, pixels, bands, blockIdx.x * TILE, centre, scale, basis, sums, squares);
#pragma unroll
    for (int own = 0; own < OWN; own++) {
        const long long pixel = blockIdx.x * TILE + own * THREADS + threadIdx.x;
        if (pixel >= pixels) continue;
        float explained = 0;
#pragma unroll
        for (int h = 0; h < HEAD; h++) {
            heads[pixel * HEAD + h] = sums[own][h];
            explained = fmaf(sums[own][h], sums[own][h], explained);
        }
        reaches[pixel] = reach_of(squares[own], squares[own] - explained, margin);
    }
}

// A block for each tile and panel. A tile's blocks are neighbours, so they find it in the cache.
// `rows` are spectra, or else heads with their `reaches` and no `centre`.
// `verdicts` is (panels, pixels). `lengths` is infinite beyond the last neuron.
extern "C" __global__ void __launch_bounds__(THREADS, 4) score(
    const float* rows, int pixels, int width, const float* centre, float scale,
    const float* reaches, const float* panels, const float* slacks, const float* lengths,
    int neurons, int detailed, Verdict* verdicts, const u64* screened_looks, long long bearable
) {
    if (needless(screened_looks, bearable)) return;
    const int panel_count = (neurons + PANEL - 1) / PANEL;
    const int panel = blockIdx.x % panel_count, first = blockIdx.x / panel_count * TILE;
    float sums[OWN][PANEL], squares[OWN] = {};
#pragma unroll
    for (int j = 0; j < PANEL; j++) {
#pragma unroll
        for (int own = 0; own < OWN; own++) sums[own][j] = lengths[panel * PANEL + j];
    }
    const float* factors = panels + (long long)panel * width * PANEL;
    multiply(rows, pixels, width, first, centre, scale, factors, sums, squares);

#pragma unroll
    for (int own = 0; own < OWN; own++) {
        const int pixel = first + own * THREADS + threadIdx.x;
        if (pixel >= pixels) continue;
        const float reach = reaches ? reaches[pixel] : reach_of(squares[own], 0, WHOLE_MARGIN);
        Verdict verdict = {INF, INF, INF, 0};
#pragma unroll
        for (int j = 0; j < PANEL; j++) {
            // fminf and fmaxf turn NaN into the infinity that keeps the neuron in.
            const float slack = slacks[panel * PANEL + j];
            const float most = fminf(fmaf(reach, slack, sums[own][j]), INF);
            sums[own][j] = fmaxf(fmaf(-reach, slack, sums[own][j]), -INF);
            verdict.least = fminf(verdict.least, sums[own][j]);
            verdict.next_most = fminf(verdict.next_most, fmaxf(verdict.most, most));
            verdict.most = fminf(verdict.most, most);
        }
        const float limit = detailed ? verdict.next_most : verdict.most;
#pragma unroll
        for (int j = 0; j < PANEL; j++) verdict.rivals |= (unsigned)(sums[own][j] <= limit) << j;
        verdict.rivals &= 0xffffffffu >> max((panel + 1) * PANEL - neurons, 0);
        verdicts[(long long)panel * pixels + pixel] = verdict;
    }
}

// A thread a pixel: its one possible neuron, or IN_DOUBT and the score that a rival must reach.
// Adds the distances that remain to be taken to `looks`, unless that is null.
extern "C" __global__ void shortlist(
    const Verdict* verdicts, int pixels, int neurons, int detailed, unsigned short* best,
    float* limits, u64* looks, const u64* screened_looks, long long bearable
) {
    if (needless(screened_looks, bearable)) return;
    const long long pixel = thread_number();
    const int panel_count = (neurons + PANEL - 1) / PANEL;
    int count = 0;
    if (pixel < pixels) {
        float most = INF, next_most = INF;
        for (int panel = 0; panel < panel_count; panel++) {
            const Verdict verdict = verdicts[(long long)panel * pixels + pixel];
            next_most = fminf(fminf(next_most, verdict.next_most), fmaxf(most, verdict.most));
            most = fminf(most, verdict.most);
        }
        const float limit = detailed ? next_most : most;
        int rival = 0;
        for (int panel = 0; panel < panel_count; panel++) {
            const Verdict verdict = verdicts[(long long)panel * pixels + pixel];
            if (verdict.least > limit || !verdict.rivals) continue;
            count += __popc(verdict.rivals);
            rival = panel * PANEL + __ffs(verdict.rivals) - 1;
        }
        best[pixel] = count == 1 && !detailed ? rival : IN_DOUBT;
        limits[pixel] = limit;
    }
    if (!looks) return;
    if (count == 1) count = 0;
    for (int half = 16; half; half /= 2) count += __shfl_xor_sync(0xffffffffu, count, half);
    if (threadIdx.x % 32 == 0 && count) atomicAdd(looks, (u64)count);
}
