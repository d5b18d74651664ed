#include "apps/app.h"

int main(int argc, char** argv) { return coppice::run_app(argc, argv); }
