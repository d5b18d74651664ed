#pragma once
#include <cstdlib>
#define TUNE(name, value) ([] { const char* s = getenv(#name); return s ? atol(s) : int64_t{value}; }())
