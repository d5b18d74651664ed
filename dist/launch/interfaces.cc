#include "dist/launch/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace coppice::dist {
namespace {

// Lower for an interface that other machines are more likely to reach.
int doubt_about(const Interface& interface) {
  constexpr std::array kBridges = {"docker", "br-", "virbr",  "veth",    "cni",
                                   "lxc",    "lxd", "podman", "flannel", "vmnet"};
  const auto is_kind = [&](const char* kind) { return interface.name.starts_with(kind); };
  const bool is_link_local = ntohl(interface.address) >> 16 == 0xa9fe;  // 169.254.*.*
  if (is_loopback(interface.address)) return 2;
  return is_link_local || std::ranges::any_of(kBridges, is_kind) ? 1 : 0;
}

}  // namespace

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    fail_fmt("cannot list the network interfaces: {}", system_message(errno));
  }
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if ((entry->ifa_flags & IFF_UP) == 0) continue;
    const auto* address = reinterpret_cast<const sockaddr_in*>(entry->ifa_addr);
    interfaces.push_back({entry->ifa_name, address->sin_addr.s_addr});
  }
  return interfaces;
}

bool is_loopback(uint32_t address) { return ntohl(address) >> 24 == IN_LOOPBACKNET; }

bool is_own_address(uint32_t address) {
  return is_loopback(address) ||
         std::ranges::count(list_interfaces(), address, &Interface::address) > 0;
}

uint32_t choose_address(const std::vector<Interface>& interfaces, const std::string& wanted,
                        uint32_t route) {
  if (!wanted.empty()) {
    std::vector<std::string> names;
    for (const Interface& interface : interfaces) {
      if (interface.name == wanted) return interface.address;
      names.push_back(interface.name);
    }
    refuse_fmt(
        "--interface {}: this machine has none of that name that is up and has an IPv4 address. It "
        "has {}.",
        wanted, join(names, ", "));
  }
  if (route != 0 && !is_loopback(route)) return route;
  if (interfaces.empty()) return htonl(INADDR_LOOPBACK);
  return std::ranges::min(interfaces, {}, doubt_about).address;
}

}  // namespace coppice::dist
