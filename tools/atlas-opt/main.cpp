#include "atlas/compiler.h"

int main(int argc, char **argv) { return atlas_opt_main(argc, argv); }
