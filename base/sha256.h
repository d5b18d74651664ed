#pragma once

#include <string>
#include <string_view>

namespace coppice {

// 64 hexadecimal digits, as sha256sum prints them.
std::string sha256(std::string_view bytes);

}  // namespace coppice
