#pragma once

#include <string>
#include <utility>
#include <vector>

#include "apps/cli/options.h"

namespace coppice::app {

// Names and values, for a person and for the manifest alike.
using Facts = std::vector<std::pair<std::string, std::string>>;

// These include the visible GPUs and the CUDA libraries, unless --devices is cpu.
Facts machine_facts(const Options& options);
Facts library_facts(const Options& options);

// The linker's checksum of this program, which tells two builds of one version apart. May be empty.
std::string build_id();

// "2 ranks of 1 thread on cpu (AVX2); batch 128 (64 a rank), fp32"
std::string describe_job(const Options& options, const std::string& device_name);

}  // namespace coppice::app
