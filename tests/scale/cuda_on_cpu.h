// Runs CUDA kernels on the CPU: one block at a time, each of its threads a fibre that runs until
// it must wait for others. Their order flips from block to block, to bring races to light.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __align__(bytes) alignas(bytes)
#define __launch_bounds__(...)

using std::max;
using std::min;

struct alignas(16) int4 { int x, y, z, w; };
static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

namespace fibres {

constexpr int MOST = 1024, STACK = 1 << 16;
struct Barrier { unsigned arrived, round; };

static jmp_buf scheduler, fibre[MOST];
static bool started[MOST], finished[MOST], progressed;
static Barrier block_barrier, warp_barriers[MOST / 32][3];
static double exchanged[2][MOST];
static unsigned exchanges[MOST];
static std::function<void()> body;

static void pause() {
    if (!_setjmp(fibre[threadIdx.x])) _longjmp(scheduler, 1);
}

static void meet(Barrier& barrier, unsigned count) {
    const unsigned round = barrier.round;
    progressed = true;
    if (++barrier.arrived == count) barrier = {0, round + 1};
    while (barrier.round == round) pause();
}

static void serve() {
    for (;;) {
        body();
        finished[threadIdx.x] = progressed = true;
        pause();
    }
}

static void __attribute__((noinline)) resume() {
    if (_setjmp(scheduler)) return;
    if (std::exchange(started[threadIdx.x], true)) _longjmp(fibre[threadIdx.x], 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(STACK), 0, STACK};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

// False if some thread waits for one that never comes.
static bool run_block() {
    std::fill_n(finished, blockDim.x, false);
    std::fill_n(exchanges, blockDim.x, 0);
    do {
        progressed = false;
        for (unsigned turn = 0; turn < blockDim.x; turn++) {
            threadIdx.x = blockIdx.x % 2 ? blockDim.x - 1 - turn : turn;
            if (!finished[threadIdx.x]) resume();
        }
    } while (progressed);
    return std::all_of(finished, finished + blockDim.x, [](bool done) { return done; });
}

template <class... Parameters, size_t... Index>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Index...>) {
    kernel(*(Parameters*)arguments[Index]...);
}

template <class... Parameters>
int launch(void (*kernel)(Parameters...), int blocks, int threads, void** arguments) {
    body = [=] { call(kernel, arguments, std::index_sequence_for<Parameters...>()); };
    blockDim.x = threads;
    gridDim.x = blocks;
    bool sound = true;
#ifdef __SSE__
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);  // subnormal values are zero, as under CuPy's -ftz=true
#endif
    for (blockIdx.x = 0; sound && blockIdx.x < blocks; blockIdx.x++) sound = run_block();
#ifdef __SSE__
    _mm_setcsr(mode);
#endif
    return sound;
}

}  // namespace fibres

inline void __syncthreads() { fibres::meet(fibres::block_barrier, blockDim.x); }

inline void __syncwarp(unsigned mask) {
    const int kind = mask == 0xffffu ? 0 : mask == 0xffff0000u ? 1 : 2;
    if (!(mask >> threadIdx.x % 32 & 1) || (kind == 2 && ~mask)) abort();
    fibres::meet(fibres::warp_barriers[threadIdx.x / 32][kind], __builtin_popcount(mask));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes) {
    if (!(mask >> (threadIdx.x ^ lanes) % 32 & 1)) abort();
    double* slots = fibres::exchanged[fibres::exchanges[threadIdx.x]++ % 2];
    slots[threadIdx.x] = value;
    __syncwarp(mask);
    return slots[threadIdx.x ^ lanes];
}

template <class T>
T atomicAdd(T* place, T amount) {
    return std::exchange(*place, *place + amount);
}

inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

// Like a card's compiler, ours may fuse any arithmetic but this.
inline double rounded(volatile double value) { return value; }
inline double __dadd_rn(double a, double b) { return rounded(a + b); }
inline double __dsub_rn(double a, double b) { return rounded(a - b); }
inline double __dmul_rn(double a, double b) { return rounded(a * b); }
