// A unit of its own, so that callers can assume nothing of what is here.
#include <signal.h>
#include <time.h>

#include "shapes.h"

namespace shapes {

Far::~Far() {}

static void on_signal(int) { __builtin_trap(); }
void (*volatile nowhere)();
volatile long after;

void stop(long how) {
  if (how == 's') {
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
  }
  if (how == 'n') nowhere();
  if (how == 'v') clock_gettime(CLOCK_MONOTONIC_COARSE, reinterpret_cast<timespec*>(8));
  if (how == 't') __builtin_trap();
  after = how;
}

}  // namespace shapes
