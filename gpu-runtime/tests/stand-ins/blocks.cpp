// Runs a kernel's threads as fibers, which switch at barriers and shuffles.
//
// A warp runs as far as it can before the next one starts, so a missing barrier reads what has not been written.

#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include <setjmp.h>
#include <ucontext.h>

#include <cstring>
#include <utility>

#include "gpu.h"

struct Coordinate {
  unsigned x;
};

extern "C" {
Coordinate threadIdx, blockIdx, blockDim;
}

namespace {

constexpr unsigned WARP = 32;
constexpr size_t STACK_BYTES = 256 << 10;

enum class State { Runnable, AtShuffle, AtBarrier, Finished };

struct Fiber {
  jmp_buf context;
  bool exists;
  State state;
  uint64_t offered, received;
  unsigned wanted_lane;
} fibers[1024];

jmp_buf scheduler;
void (*running_kernel)();
const uint64_t* running_arguments;
size_t argument_count;

void yield(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  if (!_setjmp(fiber.context)) _longjmp(scheduler, 1);
}

// The calling conventions of Linux let a function be given more integer arguments than it takes.
template <size_t... Positions> void call(std::index_sequence<Positions...>) {
  ((void (*)(decltype(Positions)...))running_kernel)(running_arguments[Positions]...);
}

void serve() {
  for (;; yield(State::Finished)) {
    if (argument_count <= 16) call(std::make_index_sequence<16>());
    else call(std::make_index_sequence<512>());
  }
}

void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (std::exchange(fibers[thread].exists, true)) _longjmp(fibers[thread].context, 1);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = malloc(STACK_BYTES), .ss_flags = 0, .ss_size = STACK_BYTES};
  makecontext(&start, serve, 0);
  setcontext(&start);
}

// Runs a warp until each of its threads has finished or is at a barrier.
void run_warp(unsigned first, unsigned count) {
  for (Fiber* warp = fibers + first;;) {
    unsigned shuffling = 0;
    for (unsigned lane = 0; lane < count; lane++) {
      if (warp[lane].state == State::Runnable) resume(first + lane);
      shuffling += warp[lane].state == State::AtShuffle;
    }
    if (!shuffling) return;
    require(shuffling == WARP, "not all the threads of a warp reached a shuffle");
    for (unsigned lane = 0; lane < WARP; lane++) {
      warp[lane].received = warp[warp[lane].wanted_lane].offered;
      warp[lane].state = State::Runnable;
    }
  }
}

}  // namespace

extern "C" void __syncthreads() { yield(State::AtBarrier); }

extern "C" unsigned long long stand_in_shuffle(unsigned long long bits, unsigned lane) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.offered = bits, fiber.wanted_lane = lane;
  yield(State::AtShuffle);
  return fiber.received;
}

void run_grid(void (*kernel)(), const std::vector<uint64_t>& arguments, unsigned blocks, unsigned threads,
              char* shared, size_t shared_bytes) {
  std::vector<uint64_t> padded = arguments;
  padded.resize(512);
  running_kernel = kernel, running_arguments = padded.data(), argument_count = arguments.size();
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    if (shared_bytes) memset(shared, 0xff, shared_bytes);
    for (unsigned at_barrier = threads; at_barrier;) {
      require(at_barrier == threads, "not all the threads of a block reached a barrier");
      for (unsigned thread = 0; thread < threads; thread++) fibers[thread].state = State::Runnable;
      for (unsigned first = 0; first < threads; first += WARP) run_warp(first, std::min(WARP, threads - first));
      at_barrier = 0;
      for (unsigned thread = 0; thread < threads; thread++) at_barrier += fibers[thread].state == State::AtBarrier;
    }
  }
}
