#include "nn/prune/channel_ties.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.h"

namespace coppice::nn {
namespace {

using Labels = ChannelTies::Labels;
using AxisLabels = ChannelTies::AxisLabels;
using Source = Graph::Value::Source;
constexpr int kFixed = ChannelTies::kFixed;

AxisLabels all_fixed(const Shape& shape) {
  AxisLabels axes;
  for (const int64_t size : shape) axes.emplace_back(size, kFixed);
  return axes;
}

bool is_fixed(const Labels& labels) {
  return std::ranges::count(labels, kFixed) == std::ssize(labels);
}

// Place j gets labels[j / repeats], round and round.
Labels spread(const Labels& labels, int64_t repeats, int64_t size) {
  Labels result(size);
  for (int64_t j = 0; j < size; ++j) result[j] = labels[j / repeats % labels.size()];
  return result;
}

int64_t count_before(const Shape& shape, int axis) {
  return std::reduce(shape.begin(), shape.begin() + axis, int64_t{1}, std::multiplies());
}

// The parameter that a value merely rearranges, or "".
std::string weight_behind(const Graph& graph, Graph::Id id) {
  const Graph::Value& value = graph.values[id];
  if (value.source != Source::kResult) return value.source == Source::kParameter ? value.name : "";
  const Graph::Op& op = graph.ops[value.producer];
  using enum OpKind;
  const std::set rearranging = {kReshape, kFlatten,   kPermute, kTranspose,
                                kSqueeze, kUnsqueeze, kCast};
  return rearranging.contains(op.kind) ? weight_behind(graph, op.inputs[0]) : "";
}

}  // namespace

// Labels the result of one op.
class ChannelTies::OpRule {
 public:
  OpRule(ChannelTies& ties, const Graph& graph, const Graph::Op& op,
         const std::vector<AxisLabels>& values)
      : ties_(ties), graph_(graph), op_(op), shape_(graph.values[op.output].shape) {
    for (const Graph::Id id : op.inputs) {
      in_.push_back(id == Graph::kNone ? AxisLabels() : values[id]);
    }
  }

  AxisLabels result() {
    if (shape_.count() == 0) return pin_all();
    using enum OpKind;
    switch (op_.kind) {
        // clang-format off
      case kAdd: case kSubtract: case kMultiply: case kDivide: case kMaximum: case kMinimum:
      case kPow: case kEqual: case kNotEqual: case kLess: case kLessOrEqual: case kGreater:
      case kGreaterOrEqual: case kWhere: case kClamp: case kAbs: case kExp: case kLog: case kSqrt:
      case kCast: case kRelu: case kLeakyRelu: case kGelu: case kSigmoid: case kTanh: case kDropout:
      case kRelu6: case kSilu: case kHardswish: case kHardsigmoid: case kExpand:
        return broadcast(in_, shape_.rank());
      case kSum: case kMean: case kVariance: case kMax: case kMin: case kArgmax: case kArgmin:
        return reduce(op_.attribute<Shape>("axes"), op_.attribute<bool>("keepdim"));
      case kReshape: case kFlatten: case kSqueeze: case kUnsqueeze:
        return reshape();
      case kSoftmax: case kLogSoftmax: case kSlice: case kSelect: case kIndexSelect: case kCumsum:
        return reduce({integer("axis")}, /*keepdim=*/op_.kind != kSelect);
      case kMaxPool2d: case kAvgPool2d: case kGlobalAvgPool2d: case kInterpolate:
        return reduce({2, 3}, /*keepdim=*/op_.kind != kGlobalAvgPool2d);
      case kLayerNorm: return reduce({shape_.rank() - 1}, /*keepdim=*/true);
      case kPermute: case kTranspose: return permute();
      case kCat: case kStack: return join();
      case kPad: return reduce(padded_axes(), /*keepdim=*/true);
      case kEmbedding: return embedding();
      case kMatmul: return matmul();
      case kLinear: return linear();
      case kConv2d: return convolution();
      case kConvTranspose2d: return transposed_convolution();
      case kBatchNorm: return batch_norm();
      case kGroupNorm: return group_norm();
      case kAttention: return attention();
      case kSelfAttention: return self_attention();
      default: return pin_all();
        // clang-format on
    }
  }

 private:
  int64_t integer(const char* key) const { return op_.attribute<int64_t>(key); }
  std::string weight(int input) const { return weight_behind(graph_, op_.inputs[input]); }
  std::string place() const {
    return op_.module.empty() ? op_.name : op_.name + " in " + op_.module;
  }

  void pin(const Labels& labels) {
    if (!is_fixed(labels)) ties_.pins_.push_back({labels, "they reach " + place()});
  }

  AxisLabels pin_all(size_t first_input = 0) {
    for (size_t input = first_input; input < in_.size(); ++input) {
      for (const Labels& labels : in_[input]) pin(labels);
    }
    return all_fixed(shape_);
  }

  // Place by place. Returns the labels that the two now share.
  Labels tie(Labels a, const Labels& b) {
    Labels stuck;
    for (size_t i = 0; i < a.size(); ++i) {
      if (a[i] != kFixed && b[i] != kFixed) {
        ties_.parents_[ties_.root(b[i])] = ties_.root(a[i]);
      } else if (a[i] != b[i]) {
        stuck.push_back(std::max(std::exchange(a[i], kFixed), b[i]));
      }
    }
    if (!stuck.empty()) {
      ties_.pins_.push_back({stuck, "they meet a tensor of fixed size at " + place()});
    }
    return a;
  }

  // Ties each run of `length` labels together, and returns one label for each.
  Labels tie_runs(const Labels& labels, int64_t length) {
    Labels firsts;
    for (size_t i = 0; i < labels.size(); i += length) firsts.push_back(labels[i]);
    tie(spread(firsts, length, std::ssize(labels)), labels);
    return firsts;
  }

  // The first `axes` axes of the result, from operands that are aligned at their ends.
  AxisLabels broadcast(const std::vector<AxisLabels>& operands, int axes) {
    AxisLabels out = all_fixed(shape_);
    for (int axis = 0; axis < axes; ++axis) {
      bool is_first = true;
      for (const AxisLabels& operand : operands) {
        const int64_t own = axis - (axes - std::ssize(operand));
        if (own < 0 || std::ssize(operand[own]) != shape_[axis]) continue;
        out[axis] = std::exchange(is_first, false) ? operand[own] : tie(out[axis], operand[own]);
      }
    }
    return out;
  }

  // For an op that mixes or picks along some axes of its first input, and leaves the others alone.
  AxisLabels reduce(const Shape& axes, bool keepdim) {
    AxisLabels out = pin_all(/*first_input=*/1);
    for (int axis = 0, next = 0; axis < std::ssize(in_[0]); ++axis) {
      if (std::ranges::count(axes, axis) == 0) {
        out[next++] = in_[0][axis];
        continue;
      }
      pin(in_[0][axis]);
      next += keepdim ? 1 : 0;
    }
    return out;
  }

  // An axis may be merged with its neighbours, as by flatten(), or be split into heads.
  AxisLabels reshape() {
    const Shape& from = graph_.values[op_.inputs[0]].shape;
    AxisLabels out = all_fixed(shape_);
    for (int axis = 0; axis < from.rank(); ++axis) {
      const Labels& labels = in_[0][axis];
      if (is_fixed(labels)) continue;
      const int64_t start = count_before(from, axis);
      const int64_t end = start * from[axis];
      int to = 0;
      while (count_before(shape_, to + 1) <= start) ++to;
      const int64_t outer = count_before(shape_, to);
      const int64_t outer_end = outer * shape_[to];
      if (!is_fixed(out[to])) {  // Two kinds of channels would share one axis.
        pin(out[to]);
        pin(labels);
      } else if (start % outer == 0 && outer_end % end == 0) {
        out[to] = spread(labels, outer_end / end, shape_[to]);
      } else if (start == outer && end % outer_end == 0) {
        out[to] = tie_runs(labels, end / outer_end);
      } else {
        pin(labels);
      }
    }
    return out;
  }

  AxisLabels permute() {
    AxisLabels out = in_[0];
    if (op_.kind == OpKind::kTranspose) {
      std::swap(out[integer("first")], out[integer("second")]);
      return out;
    }
    for (int i = 0; i < shape_.rank(); ++i) out[i] = in_[0][op_.attribute<Shape>("axes")[i]];
    return out;
  }

  AxisLabels join() {
    const int64_t axis = integer("axis");
    Labels joined;
    for (AxisLabels& part : in_) {
      if (op_.kind == OpKind::kStack) part.insert(part.begin() + axis, {kFixed});
      joined.insert(joined.end(), part[axis].begin(), part[axis].end());
      part[axis].clear();
    }
    AxisLabels out = broadcast(in_, shape_.rank());
    out[axis] = joined;
    return out;
  }

  Shape padded_axes() const {
    const auto& padding = op_.attribute<Shape>("padding");
    Shape axes;
    for (int i = 0; i < padding.rank(); i += 2) {
      if (padding[i] != 0 || padding[i + 1] != 0) axes.push_back(shape_.rank() - 1 - i / 2);
    }
    return axes;
  }

  // `outputs` are made by that input, if it is a weight.
  void add_layer(int input, const Labels& outputs) {
    if (const std::string name = weight(input); !name.empty()) {
      ties_.layers_.push_back({name, outputs});
    }
  }

  // A sum of products can lose terms only if one factor is a weight, which could have been zero.
  void sum_over(const Labels& a, const Labels& b) {
    const Labels both = tie(a, b);
    if (weight(0).empty() && weight(1).empty()) pin(both);
  }

  Labels outputs_with_bias(int weight_axis = 0) {
    const Labels& outputs = in_[1][weight_axis];
    add_layer(1, outputs);
    return in_[2].empty() ? outputs : tie(outputs, in_[2][0]);
  }

  AxisLabels embedding() {
    AxisLabels out = in_[0];
    pin(in_[1][0]);
    add_layer(1, out.emplace_back(in_[1][1]));
    return out;
  }

  AxisLabels matmul() {
    if (in_[0].size() < 2 || in_[1].size() < 2) return pin_all();
    const Labels rows = in_[0].rbegin()[1];
    const Labels columns = in_[1].back();
    sum_over(in_[0].back(), in_[1].rbegin()[1]);
    add_layer(0, rows);
    add_layer(1, columns);
    for (AxisLabels& operand : in_) operand.resize(operand.size() - 2);
    AxisLabels out = broadcast(in_, shape_.rank() - 2);
    out.rbegin()[1] = rows;
    out.back() = columns;
    return out;
  }

  AxisLabels linear() {
    AxisLabels out = in_[0];
    sum_over(out.back(), in_[1][1]);
    out.back() = outputs_with_bias();
    return out;
  }

  AxisLabels filtered_images(const Labels& channels) {
    AxisLabels out = all_fixed(shape_);
    out[0] = in_[0][0];
    out[1] = channels;
    for (const int axis : {2, 3}) {
      pin(in_[0][axis]);
      pin(in_[1][axis]);
    }
    return out;
  }

  AxisLabels transposed_convolution() {
    if (integer("groups") > 1) {
      add_layer(1, in_[1][1]);
      return pin_all();
    }
    sum_over(in_[0][1], in_[1][0]);
    return filtered_images(outputs_with_bias(/*weight_axis=*/1));
  }

  AxisLabels convolution() {
    const Labels& inputs = in_[0][1];
    const Labels& filter = in_[1][1];
    const int64_t groups = integer("groups");
    AxisLabels out = filtered_images(outputs_with_bias());
    const int64_t outputs_per_group = shape_[1] / groups;
    if (groups > 1 && filter.size() == 1) {  // Depthwise: an input goes with its outputs.
      tie(out[1], spread(inputs, outputs_per_group, shape_[1]));
      return out;
    }
    // Groups must stay equal in size, so each loses the same places.
    sum_over(inputs, spread(filter, 1, std::ssize(inputs)));
    tie(out[1], spread({out[1].begin(), out[1].begin() + outputs_per_group}, 1, shape_[1]));
    return out;
  }

  AxisLabels batch_norm() {
    AxisLabels out = broadcast({in_[0], in_[5]}, shape_.rank());  // The latter is the residual.
    for (int input = 1; input < 5; ++input) {
      if (!in_[input].empty()) out[1] = tie(out[1], in_[input][0]);
    }
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      if (axis != 1) pin(out[axis]);
    }
    return out;
  }

  // Only whole groups can go, since the channels of one share their statistics.
  AxisLabels group_norm() {
    const int64_t width = integer("group_width");
    AxisLabels out = in_[0];
    out[1] = spread(tie_runs(tie(tie(out[1], in_[1][0]), in_[2][0]), width), width, shape_[1]);
    for (int axis = 2; axis < shape_.rank(); ++axis) pin(out[axis]);
    return out;
  }

  // Heads can go, but not their depth, which scales the scores.
  AxisLabels attention() {
    for (AxisLabels& operand : in_) {
      // The mask may have fewer axes.
      for (int i = 0; i < 2 && !operand.empty(); ++i) {
        pin(operand.back());
        operand.pop_back();
      }
    }
    return broadcast(in_, 2);
  }

  AxisLabels self_attention() {
    const int64_t heads = integer("heads");
    const Labels parts = tie_runs(in_[0][2], shape_[2] / heads);  // Queries, keys, values.
    const Labels of_heads(parts.begin(), parts.begin() + heads);
    tie(parts, spread(of_heads, 1, 3 * heads));
    pin(in_[0][1]);
    const AxisLabels& mask = in_[1];
    for (const Labels& labels : mask) pin(labels);
    if (mask.size() >= 3 && mask.rbegin()[2].size() > 1) pin(of_heads);
    return {in_[0][0], in_[0][1], spread(of_heads, shape_[2] / heads, shape_[2])};
  }

  ChannelTies& ties_;
  const Graph& graph_;
  const Graph::Op& op_;
  const Shape& shape_;  // Of the result.
  std::vector<AxisLabels> in_;
};

ChannelTies::ChannelTies(const Shapes& state) {
  for (const auto& [name, shape] : state) {
    for (Labels& labels : state_[name] = all_fixed(shape)) {
      if (labels.size() == 1) continue;  // It may be there only to be broadcast.
      for (int& label : labels) parents_.push_back(label = static_cast<int>(parents_.size()));
    }
  }
}

int ChannelTies::root(int label) {
  while (parents_[label] != label) label = parents_[label] = parents_[parents_[label]];
  return label;
}

std::vector<AxisLabels> ChannelTies::follow(const Graph& graph) {
  const auto pin = [&](const AxisLabels& axes, const std::string& reason) {
    for (const Labels& labels : axes) pins_.push_back({labels, reason});
  };
  std::vector<AxisLabels> values;
  std::set<std::string> names;
  for (const Graph::Value& value : graph.values) {
    AxisLabels& axes = values.emplace_back(all_fixed(value.shape));
    const auto own = state_.find(value.name);
    if (own == state_.end()) continue;
    if (!names.insert(value.name).second) pin(own->second, "another model has the same names");
    if (std::ranges::equal(axes, own->second, {}, &Labels::size, &Labels::size)) axes = own->second;
  }
  std::set<Graph::Id> used(graph.outputs.begin(), graph.outputs.end());
  for (const Graph::Op& op : graph.ops) {
    values[op.output] = OpRule(*this, graph, op, values).result();
    used.insert(op.inputs.begin(), op.inputs.end());
    used.insert(op.computed_as);
  }
  for (const Graph::Id id : graph.outputs) {
    if (id != Graph::kNone) pin(values[id], "they are the model's outputs");
  }
  // It may have been read in a way that the tracer cannot see, such as by to_vector().
  for (const Graph::Op& op : graph.ops) {
    if (used.contains(op.output)) continue;
    pin(values[op.output], fmt::format("no op uses the result of {}", op.name));
  }
  return values;
}

}  // namespace coppice::nn
