#pragma once

#include "apps/api/extensions.h"

namespace coppice {

// The whole of main() for a training app: gives the binary every command of `coppice`, with the
// app's own models and data sets beside the built-in ones. Returns the exit status: 0 done,
// 1 failed, 2 bad usage or input, 128 + N stopped by signal N.
//
// Ranks are further runs of the same binary with the same arguments, so main() must reach this
// call in each of them, before it starts any thread.
int run_app(int argc, const char* const* argv, const Extensions& extensions = {});

}  // namespace coppice
