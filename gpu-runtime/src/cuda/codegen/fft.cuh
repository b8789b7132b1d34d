// One pass of a Stockham transform, a thread for each element that it writes.

INLINE void turn(f32 half_turns, f32& sine, f32& cosine) { sincospif(half_turns, &sine, &cosine); }
INLINE void turn(f64 half_turns, f64& sine, f64& cosine) { sincospi(half_turns, &sine, &cosine); }

// Lines of LENGTH elements lie INNER apart. The source holds the first READ of each, the rest being their mirror
// image, and the target takes the first WRITTEN. The passes before have made transforms of `done` elements.
template <class T, class I, I LENGTH, I INNER, I READ, I WRITTEN, int SOURCE_PARTS, int TARGET_PARTS, bool INVERSE>
INLINE void fft_pass(const T* source, T* target, I count, I done, I radix) {
  const I element = (I)blockIdx.x * blockDim.x + threadIdx.x;
  if (element >= count) return;
  const I inner = element % INNER, place = element / INNER % WRITTEN, outer = element / INNER / WRITTEN;
  const I span = done * radix, frequency = place % span;
  T re = 0, im = 0;
  for (I term = 0, angle = 0, at = place / span * done + place % done; term < radix; term++, at += LENGTH / radix) {
    const T* from = source + ((outer * READ + (at < READ ? at : LENGTH - at)) * INNER + inner) * SOURCE_PARTS;
    const T x = from[0], y = SOURCE_PARTS == 1 ? 0 : at < READ ? from[SOURCE_PARTS - 1] : -from[SOURCE_PARTS - 1];
    if (angle == 0) {
      re += x, im += y;
    } else {
      T sine, cosine;
      turn((T)(INVERSE ? 2 : -2) * angle / span, sine, cosine);
      re += x * cosine - y * sine, im += x * sine + y * cosine;
    }
    angle += angle + frequency < span ? frequency : frequency - span;
  }
  const T divisor = INVERSE && span == LENGTH ? LENGTH : 1;
  target[element * TARGET_PARTS + TARGET_PARTS - 1] = im / divisor;
  target[element * TARGET_PARTS] = re / divisor;
}
