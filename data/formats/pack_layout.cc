#include "data/formats/pack_layout.h"

#include <zlib.h>

namespace coppice::data {

uint32_t record_checksum(std::string_view record) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(record.data()), record.size());
}

}  // namespace coppice::data
