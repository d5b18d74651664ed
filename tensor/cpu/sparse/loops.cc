#include "tensor/cpu/sparse/loops.h"

#include <emmintrin.h>

#include "tensor/cpu/kernels/loops.h"
#include "tensor/cpu/kernels/vector.h"

namespace coppice::cpu::COPPICE_ISA {
namespace {

constexpr uint32_t kAllLanes = (1U << kLanes) - 1;

// Calls move(pixels, offset, at) for each slot and each four channels. Lane l's channels are at
// pixels[l] + offset, and `at` is their place in the planes.
template <class T, class Move>
COPPICE_SCALAR void for_each_slot(const Images& images, T* elements, T* spare,
                                  const Patching& patching, const Window& window, int64_t first,
                                  Lookahead& ahead, const Move& move) {
  const int64_t channels = images.channels;
  const int64_t plane = window.plane_floats;
  int64_t origins[kLanes];
  // The lanes for which each row, and each column, is inside the image.
  uint32_t row_lanes[kMostSlotsAlongAxis] = {};
  uint32_t column_lanes[kMostSlotsAlongAxis] = {};
  const auto note_inside = [](const WindowAxis& axis, int64_t origin, int64_t size, int lane,
                              uint32_t* lanes) {
    for (int slot = 0; slot < axis.slots; ++slot) {
      const auto place = static_cast<uint32_t>(origin + axis.offsets[slot]);
      lanes[slot] |= (place < static_cast<uint32_t>(size) ? 1U : 0U) << lane;
    }
  };
  for (int lane = 0; lane < kLanes; ++lane) {
    const int64_t patch = first + lane;
    const int64_t image = patch / patching.across / patching.down;
    const int64_t y = patch / patching.across % patching.down * window.rows.step;
    const int64_t x = patch % patching.across * window.columns.step;
    origins[lane] = ((image * images.height + y) * images.width + x) * channels;
    if (image >= images.count) continue;
    note_inside(window.rows, y, images.height, lane, row_lanes);
    note_inside(window.columns, x, images.width, lane, column_lanes);
  }
  int64_t at = 0;
  for (int row = 0; row < window.rows.slots; ++row) {
    for (int column = 0; column < window.columns.slots; ++column, at += kLanes) {
      const uint32_t inside = row_lanes[row] & column_lanes[column];
      const int64_t shift =
          (window.rows.offsets[row] * images.width + window.columns.offsets[column]) * channels;
      T* pixels[kLanes];
      if (inside == kAllLanes) {
        for (int lane = 0; lane < kLanes; ++lane) pixels[lane] = elements + (origins[lane] + shift);
      } else {
        for (int lane = 0; lane < kLanes; ++lane) {
          pixels[lane] = (inside >> lane & 1) != 0 ? elements + (origins[lane] + shift) : spare;
        }
      }
      int64_t c = 0;
      for (; c + 16 <= channels; c += 16) {
        ahead.step();
        for (int i = 0; i < 16; i += 4) move(pixels, c + i, at + (c + i) * plane);
      }
      for (; c < channels; c += 4) {
        const int64_t within =
            c + 4 <= channels ? c : channels - 4;  // It may overlap the four before.
        move(pixels, within, at + within * plane);
      }
    }
  }
}

[[gnu::flatten]] void gather_patches(const Images& from, const Patching& patching,
                                     const Window& window, int64_t first, const float* spare,
                                     float* planes, Lookahead& ahead) {
  const int64_t plane = window.plane_floats;
  with_elements(from, [&]<class T>(const T* elements) {
    for_each_slot(from, elements, reinterpret_cast<const T*>(spare), patching, window, first, ahead,
                  [=](const auto& pixels, int64_t offset, int64_t at) {
                    Vector channels[4];
                    load_transposed(pixels, offset, channels);
                    for (int i = 0; i < 4; ++i) store(planes + at + i * plane, channels[i]);
                  });
  });
}

[[gnu::flatten]] void scatter_patches(const float* planes, const Patching& patching,
                                      const Window& window, int64_t first, float* spare,
                                      const Images& to, Lookahead& ahead) {
  const int64_t plane = window.plane_floats;
  with_elements(to, [&]<class T>(T* elements) {
    for_each_slot(to, elements, reinterpret_cast<T*>(spare), patching, window, first, ahead,
                  [=](const auto& pixels, int64_t offset, int64_t at) {
                    Vector channels[4];
                    for (int i = 0; i < 4; ++i) channels[i] = load(planes + at + i * plane);
                    store_transposed(pixels, offset, channels);
                  });
  });
}

// Where a patch's slots are in interleaved images, in floats. Negative beyond the images' edges.
struct SlotOffsets {
  COPPICE_SCALAR SlotOffsets(const Images& images, const Window& window, PatchPlace place) {
    const int64_t pixel = images.channels * kLanes;
    for (int slot = 0; slot < window.rows.slots; ++slot) {
      const int64_t y = place.row + window.rows.offsets[slot];
      const int64_t row = place.images * images.height + y;
      rows[slot] = y >= 0 && y < images.height ? row * images.width * pixel : -1;
    }
    for (int slot = 0; slot < window.columns.slots; ++slot) {
      const int64_t x = place.column + window.columns.offsets[slot];
      columns[slot] = x < images.width ? x * pixel : -1;
    }
  }

  int64_t rows[kMostSlotsAlongAxis];
  int64_t columns[kMostSlotsAlongAxis];
};

[[gnu::flatten]] void gather_interleaved(const Images& from, const Window& window, PatchPlace place,
                                         float* planes, Lookahead& ahead) {
  const SlotOffsets offsets(from, window, place);
  const int64_t slots = window.columns.slots;
  const int64_t plane = window.plane_floats;
  const int64_t channels = from.channels;
  with_reader(from, [&](const auto* elements, const auto& reader_for) {
    for (int row = 0; row < window.rows.slots; ++row, planes += slots * kLanes) {
      // Two channels at a time, which fill a cache line. The last two may overlap those before.
      for (int64_t next = 0; next < channels; next += 2) {
        const int64_t channel = next + 2 <= channels ? next : channels - 2;
        const auto reader = [&](int64_t own) {
          return reader_for([own](const float* values) { return broadcast(values[own]); });
        };
        const auto read = reader(channel);
        const auto read_next = reader(channel + 1);
        const int64_t start = offsets.rows[row];
        float* to = planes + channel * plane;
        ahead.step();
        for (int64_t i = 0; i < slots; ++i, to += kLanes) {
          if ((start | offsets.columns[i]) < 0) {
            store(to, Vector{});
            store(to + plane, Vector{});
            continue;
          }
          const auto* const pixel = elements + start + channel * kLanes + offsets.columns[i];
          store(to, read(pixel));
          store(to + plane, read_next(pixel + kLanes));
        }
      }
    }
  });
}

[[gnu::flatten]] void scatter_interleaved(const float* planes, const Window& window,
                                          PatchPlace place, const Images& to, Lookahead& ahead) {
  const SlotOffsets offsets(to, window, place);
  const int64_t plane = window.plane_floats;
  const int64_t channels = to.channels;
  for (int row = 0; row < window.rows.slots; ++row) {
    for (int column = 0; column < window.columns.slots; ++column, planes += kLanes) {
      if (offsets.rows[row] < 0 || offsets.columns[column] < 0) continue;
      float* const pixel =
          static_cast<float*>(to.data) + offsets.rows[row] + offsets.columns[column];
      ahead.step();
#pragma GCC unroll 4
      for (int64_t c = 0; c < channels; ++c) store(pixel + c * kLanes, load(planes + c * plane));
    }
  }
}

void gather(const Images& from, const Patching& patching, const Window& window, int64_t group,
            const float* spare, float* planes, Lookahead& ahead) {
  from.is_interleaved
      ? gather_interleaved(from, window, {patching, window, group}, planes, ahead)
      : gather_patches(from, patching, window, group * kLanes, spare, planes, ahead);
}

void scatter(const float* planes, const Patching& patching, const Window& window, int64_t group,
             float* spare, const Images& to, Lookahead& ahead) {
  to.is_interleaved ? scatter_interleaved(planes, window, {patching, window, group}, to, ahead)
                    : scatter_patches(planes, patching, window, group * kLanes, spare, to, ahead);
}

[[gnu::flatten]] void interleave(const float* from, int64_t pitch, int64_t n, float* to) {
  const float* rows[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) rows[lane] = from + lane * pitch;
  int64_t column = 0;
  for (; column + 4 <= n; column += 4) {
    Vector columns[4];
    load_transposed(rows, column, columns);
    for (int i = 0; i < 4; ++i) store(to + (column + i) * kLanes, columns[i]);
  }
  for (int64_t i = column * kLanes; i < n * kLanes; ++i) to[i] = rows[i % kLanes][i / kLanes];
}

[[gnu::flatten]] void deinterleave(const float* from, int64_t pitch, int64_t n, float* to) {
  float* rows[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) rows[lane] = to + lane * pitch;
  int64_t column = 0;
  for (; column + 4 <= n; column += 4) {
    Vector columns[4];
    for (int i = 0; i < 4; ++i) columns[i] = load(from + (column + i) * kLanes);
    store_transposed(rows, column, columns);
  }
  for (int64_t i = column * kLanes; i < n * kLanes; ++i) rows[i % kLanes][i / kLanes] = from[i];
}

// Calls body.operator()<rows, width>(first row) for each strip of a patch.
template <class Body>
COPPICE_SCALAR void for_each_strip(const Patching& patching, const Body& body) {
  for (int row = 0; row < patching.height; row += patching.strip == Strip::k2x4 ? 2 : 1) {
    switch (patching.strip) {
      case Strip::k1x8: body.template operator()<1, 8>(row); break;
      case Strip::k1x7: body.template operator()<1, 7>(row); break;
      case Strip::k2x4: body.template operator()<2, 4>(row); break;
    }
  }
}

// Pixel `i` of the strip that starts `offset` floats into the planes.
template <int width>
COPPICE_SCALAR float* pixel(const Planes& planes, int64_t offset, int i) {
  return planes.data + offset + i / width * planes.row_floats + i % width * kLanes;
}

COPPICE_SCALAR Planes from_row(const Planes& planes, int row) {
  return {planes.data + row * planes.row_floats, planes.row_floats};
}

template <int rows, int width, bool accumulates>
COPPICE_SCALAR void multiply_strip(SparseBlock block, const float* weights, Planes source,
                                   Planes target, Lookahead& ahead) {
  constexpr int kPixels = rows * width;
  int64_t k = 0;
  for (int64_t s = 0; s < block.segment_count; ++s) {
    const Segment segment = block.segments[s];
    ahead.step();
    Vector sums[kPixels];
    for (int i = 0; i < kPixels; ++i) {
      sums[i] = accumulates ? load(pixel<width>(target, segment.target, i)) : Vector{};
    }
    for (const int64_t end = k + segment.weights; k < end; ++k) {
      for (int i = 0; i < kPixels; ++i)
        sums[i] += weights[k] * load(pixel<width>(source, block.sources[k], i));
    }
    for (int i = 0; i < kPixels; ++i) store(pixel<width>(target, segment.target, i), sums[i]);
  }
}

[[gnu::flatten]] void multiply(const Patching& patching, const SparseBlock& block,
                               const float* weights, Planes source, bool accumulates, Planes target,
                               Lookahead& ahead) {
  for_each_strip(patching, [&]<int kRows, int kWidth>(int row) {
    if (accumulates) {
      multiply_strip<kRows, kWidth, true>(block, weights, from_row(source, row),
                                          from_row(target, row), ahead);
    } else {
      multiply_strip<kRows, kWidth, false>(block, weights, from_row(source, row),
                                           from_row(target, row), ahead);
    }
  });
}

template <int rows, int width, bool accumulates>
COPPICE_SCALAR void correlate_strip(SparseBlock block, Planes source, Planes target,
                                    float* products, Lookahead& ahead) {
  constexpr int kPixels = rows * width;
  int64_t k = 0;
  for (int64_t s = 0; s < block.segment_count; ++s) {
    const Segment segment = block.segments[s];
    ahead.step();
    if (segment.weights == 0) continue;
    Vector grads[kPixels];
    for (int i = 0; i < kPixels; ++i) grads[i] = load(pixel<width>(target, segment.target, i));
    for (const int64_t end = k + segment.weights; k < end; ++k) {
      const auto term = [&](int i) {
        return grads[i] * load(pixel<width>(source, block.sources[k], i));
      };
      // Two chains, so that neither waits long on itself.
      Vector chains[2] = {accumulates ? load(products + k * kLanes) + term(0) : term(0), term(1)};
      for (int i = 2; i < kPixels; ++i) chains[i % 2] += term(i);
      store(products + k * kLanes, chains[0] + chains[1]);
    }
  }
}

[[gnu::flatten]] void correlate(const Patching& patching, const SparseBlock& block, Planes source,
                                Planes target, float* scratch, float* sums, Lookahead& ahead) {
  for_each_strip(patching, [&]<int kRows, int kWidth>(int row) {
    if (row > 0) {
      correlate_strip<kRows, kWidth, true>(block, from_row(source, row), from_row(target, row),
                                           scratch, ahead);
    } else {
      correlate_strip<kRows, kWidth, false>(block, source, target, scratch, ahead);
    }
  });
  const int64_t count = block.weight_count;
  for (int64_t k = count; k % 4 != 0; ++k) store(scratch + k * kLanes, Vector{});
  for (int64_t k = 0; k < count; k += 4) {
    Vector products[4];
    for (int i = 0; i < 4; ++i) products[i] = load(scratch + (k + i) * kLanes);
    const Quad totals = sum_lanes(products);
    if (k + 4 <= count) {
      store(sums + k, load<Quad>(sums + k) + totals);
    } else {
      for (int i = 0; k + i < count; ++i) sums[k + i] += totals[i];
    }
  }
}

bool update_bits(const bool* mask, int64_t n, uint64_t* bits) {
  uint64_t changes = 0;
  for (int64_t first = 0; first < n; first += 64, ++bits) {
    uint64_t word = 0;
    if (first + 64 <= n) {
      for (int i = 0; i < 64; i += 16) {
        const __m128i bools = _mm_loadu_si128(reinterpret_cast<const __m128i*>(mask + first + i));
        word |= static_cast<uint64_t>(_mm_movemask_epi8(_mm_slli_epi16(bools, 7))) << i;
      }
    } else {
      for (int i = 0; first + i < n; ++i) word |= static_cast<uint64_t>(mask[first + i]) << i;
    }
    changes |= word ^ *bits;
    *bits = word;
  }
  return changes == 0;
}

}  // namespace

const SparseLoops kSparseLoops = {
    .gather = gather,
    .scatter = scatter,
    .interleave = interleave,
    .deinterleave = deinterleave,
    .multiply = multiply,
    .correlate = correlate,
    .update_bits = update_bits,
};

}  // namespace coppice::cpu::COPPICE_ISA
