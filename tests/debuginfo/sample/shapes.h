// Classes with the shapes that layouts must see through.
#include <cstdint>
#include <map>
#include <vector>

namespace shapes {

// Compilers describe it only in the unit that defines its destructor, which is far.cpp.
struct Far {
  virtual ~Far();
  int near;
  long distant;
};

struct Counted {
  static int live;
  char tag;
  uint64_t count;
};

typedef struct {
  short x, y;
} Point;

template <typename Index, bool Wide>
struct Ring {
  Index head;
  Index slots[Wide ? 8 : 2];
};

namespace inner {
struct Whole : Far, Counted {
  struct Part {
    int first;
    const Point corner;
  };
  Part part{};
  union {
    int whole_word;
    struct {
      char low, high;
    };
  };
  unsigned flag : 1;
  long near;
  Far other;
  Point grid[2][3];
  std::vector<Point> points;
  std::map<int, long> squares;
  Ring<uint32_t, false> narrow;
  Ring<uint64_t, true> wide;
  Whole* next;

  static Whole* instance;
};
}  // namespace inner

long run(const char* how);
void stop(long how);

}  // namespace shapes
