#include "shapes.h"

int main(int, char** argv) { return shapes::run(argv[1]) == 0; }
