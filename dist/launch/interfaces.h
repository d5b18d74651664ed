#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Which of a machine's addresses to give to other machines. Addresses are in network byte order.
namespace coppice::dist {

struct Interface {
  std::string name;
  uint32_t address = 0;
};

// Those that are up and have an IPv4 address.
std::vector<Interface> list_interfaces();

bool is_loopback(uint32_t address);
bool is_own_address(uint32_t address);

// The first of these that there is:
//   1. the interface named `wanted`, which must exist unless that is empty;
//   2. `route`, this machine's end of a connection to another, unless it is 0 or loopback;
//   3. an interface that is neither loopback nor a container's or virtual machine's bridge;
//   4. such a bridge;
//   5. loopback.
uint32_t choose_address(const std::vector<Interface>& interfaces, const std::string& wanted,
                        uint32_t route = 0);

}  // namespace coppice::dist
