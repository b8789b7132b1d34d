// Bitonic networks in which every comparison ascends, so that padding stays at the end of its line.

template <class Key> struct Entry {
  Key key;
  u32 position;
};

constexpr u32 PADDING = ~0u;

// The two places that a pair compares at `distance`, in the stage that yields sorted runs of `run`.
template <class I> INLINE void places(I pair, I run, I distance, I& low, I& high) {
  low = (pair & ~(distance - 1)) << 1 | (pair & (distance - 1));
  high = 2 * distance == run ? low ^ (run - 1) : low | distance;
}

template <class E, class Before> INLINE void order(E& low, E& high, u64 line, Before before) {
  const E a = low, b = high;
  if (b.position != PADDING && (a.position == PADDING || before(line, b, a))) low = b, high = a;
}

// One step of a stage whose pairs lie in different tiles. Lines hold WIDTH entries.
template <u64 WIDTH, class E, class Before>
INLINE void sort_across_tiles(E* entries, u64 run, u64 distance, Before before) {
  u64 low, high;
  places((u64)blockIdx.x * blockDim.x + threadIdx.x, run, distance, low, high);
  order(entries[low], entries[high], low / WIDTH, before);
}

// Loads a tile, takes it through the stages `first_run` to `last_run` as far as they stay within it, and stores it.
template <u32 TILE, u64 WIDTH, class E, class Load, class Before, class Store>
INLINE void sort_tile(E* tile, u32 first_run, u32 last_run, Load load, Before before, Store store) {
  const u64 start = (u64)blockIdx.x * TILE;
  for (u32 at = threadIdx.x; at < TILE; at += TILE / 2) tile[at] = load((start + at) / WIDTH, (start + at) % WIDTH);
  __syncthreads();
  for (u32 run = first_run; run <= last_run; run *= 2) {
    for (u32 distance = (run < TILE ? run : TILE) / 2; distance; distance /= 2) {
      u32 low, high;
      places((u32)threadIdx.x, run, distance, low, high);
      order(tile[low], tile[high], (start + low) / WIDTH, before);
      __syncthreads();
    }
  }
  for (u32 at = threadIdx.x; at < TILE; at += TILE / 2) store((start + at) / WIDTH, (start + at) % WIDTH, tile[at]);
}
