// Prints what the compiler knows of its classes, then dies several calls deep.
#include "shapes.h"

#include <cstdio>

#define APART __attribute__((noinline))
#define OFFSET(path) \
  std::printf("\"" #path "\": %td,", reinterpret_cast<const char*>(&whole.path) - reinterpret_cast<char*>(&whole))

namespace shapes {

int Counted::live;
inner::Whole* inner::Whole::instance;
volatile long sink, ending, seed = 1000;

// By the time that it stops, only its caller knows what `gone` was.
APART long forgets(long gone) {
  sink = gone;
  stop(ending);
  return sink;
}

APART long jumps(long passed) { return forgets(passed + 1); }

inline __attribute__((always_inline)) long folded(long doubled) { return jumps(doubled) + doubled; }

APART long keeps(inner::Whole* object, int negative, uint64_t large) {
  volatile Point local = {3, 4};
  stop(0);  // after a call, every compiler has the parameters in callee-saved registers
  long result = folded(seed * 2);
  sink = object->count;
  sink = negative;
  sink = large;
  return result + local.x;
}

long run(const char* how) {
  static inner::Whole whole;
  inner::Whole::instance = &whole;
  for (short n = 0; n < 20; n++) {
    whole.points.push_back({n, n});
    whole.squares[n * 7 % 20] = (n * 7 % 20) * (n * 7 % 20);
  }
  std::printf("{\"address\": %zu, \"size\": %zu, \"offsets\": {", reinterpret_cast<size_t>(&whole), sizeof whole);
  OFFSET(distant), OFFSET(count), OFFSET(part.corner.y), OFFSET(whole_word), OFFSET(high), OFFSET(near);
  OFFSET(other.distant), OFFSET(grid), OFFSET(points), OFFSET(squares), OFFSET(wide.slots);
  std::printf("\"tag\": %td}}\n", &whole.tag - reinterpret_cast<char*>(&whole));
  std::fflush(stdout);
  ending = how[0];
  return keeps(inner::Whole::instance, 995 - seed, ~0ull - seed) + 1;
}

}  // namespace shapes
