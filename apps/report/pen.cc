#include "apps/report/pen.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <string_view>

#include "base/sha256.h"
#include "base/text.h"

namespace coppice::app {
namespace {

struct Ink {
  uint32_t colour;
  // Whose it is: a built-in method, and what the report calls the same with no name.
  std::string_view method;
  std::string_view description;
};

// Okabe and Ito's colours, less their yellow, and two of Paul Tol's. Both sets are made for
// colour-blind readers.
constexpr auto kInks = std::to_array<Ink>({
    {0x000000, "dense", "dense"},
    {0x0072b2, "iterative", "magnitude, rewound"},
    {0xd55e00, "gradual", "magnitude, gradual"},
    {0x009e73, "rigl", "random by ERK, at the start, regrown by rigl"},
    {0xcc79a7, "one-shot", "sparsegpt, one shot"},
    {0xe69f00, "channels", "channels, magnitude by layer, rewound"},
    {0x56b4e9, "set", "random by ERK, at the start, regrown by set"},
    {0x882255, "one-shot-magnitude", "magnitude, one shot"},
    {0x332288, "distill", "magnitude, rewound, distilled"},
});
constexpr auto kShapes = std::to_array({
    "m0-5.5l1.6 3.7 4 .3-3 2.6.9 3.9-3.5-2.1-3.5 2.1.9-3.9-3-2.6 4-.3z",  // A star.
    "m-4.2 0a4.2 4.2 0 1 0 8.4 0a4.2 4.2 0 1 0-8.4 0",
    "m-3.8-3.8h7.6v7.6h-7.6z",
    "m0-5.5l5 9h-10z",
    "m0-5.5l5.5 5.5l-5.5 5.5l-5.5-5.5z",
    "m0 5.5l5-9h-10z",
    "m-1.8-5h3.6v3.2h3.2v3.6h-3.2v3.2h-3.6v-3.2h-3.2v-3.6h3.2z",
    "m5.5 0l-9 5v-10z",
    "m-5.5 0l9 5v-10z",
});
constexpr auto kDashes = std::to_array({"2 2", "none", "7 3", "2 3", "8 3 2 3"});

}  // namespace

std::string Pen::colour() const {
  std::string text = "#";
  for (const int shift : {16, 8, 0}) {
    const size_t value = kInks[number % kInks.size()].colour >> shift & 0xff;
    text += fmt::format("{:02x}", value + (0xff - value) * 2 * variant / (3 * variants));
  }
  return text;
}

// When the colours come round again, each has another shape.
const char* Pen::shape() const {
  return kShapes[(number + number / kInks.size() + variant) % kShapes.size()];
}

const char* Pen::dashes() const { return kDashes[(number + variant) % kDashes.size()]; }

std::vector<size_t> assign_pens(const std::vector<std::string>& names) {
  constexpr size_t kNone = SIZE_MAX;
  std::vector<size_t> pens(names.size(), kNone);
  std::set<size_t> taken;
  for (const auto owner : {&Ink::method, &Ink::description}) {
    for (size_t i = 0; i < names.size(); ++i) {
      const size_t pen = std::ranges::find(kInks, names[i], owner) - kInks.begin();
      if (pens[i] == kNone && pen < kInks.size() && taken.insert(pen).second) pens[i] = pen;
    }
  }
  constexpr size_t kCount = kInks.size() - 1;  // Black is left to the dense model.
  size_t spare = kInks.size();
  for (size_t i = 0; i < names.size(); ++i) {
    const size_t first = std::stoul(sha256(names[i]).substr(0, 6), nullptr, 16);
    for (size_t step = 0; pens[i] == kNone && step < kCount; ++step) {
      if (const size_t pen = 1 + (first + step) % kCount; taken.insert(pen).second) pens[i] = pen;
    }
    if (pens[i] == kNone) pens[i] = ++spare;
  }
  return pens;
}

}  // namespace coppice::app
