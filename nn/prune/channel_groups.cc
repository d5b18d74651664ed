#include "nn/prune/channel_groups.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "autograd/modes.h"
#include "base/text.h"
#include "nn/flops.h"
#include "nn/prune/channel_ties.h"

namespace coppice::nn {
namespace {

using Axis = std::pair<std::string, int>;
// Where one channel lies in the model's state.
using Places = std::map<Axis, std::vector<int64_t>>;

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

// Whether the op does the same in a narrower model. Shapes tell that for a reshape or for groups.
bool is_same_op(const Graph& dense, const Graph::Op& a, const Graph& narrow, const Graph::Op& b) {
  const auto settings_of = [](const Graph& graph, Graph::Op op) {
    op.attributes.erase("shape");
    op.attributes.erase("groups");
    if (op.kind == OpKind::kSelfAttention) {
      op.attributes["heads"] = graph.values[op.output].shape[2] / op.attribute<int64_t>("heads");
    }
    return std::tuple(op.name, op.inputs, op.attributes);
  };
  return settings_of(dense, a) == settings_of(narrow, b);
}

class GroupFinder {
 public:
  GroupFinder(Runtime& runtime, const std::function<std::unique_ptr<Module>()>& declare,
              const std::function<Graph(Module&)>& trace)
      : runtime_(runtime),
        declare_(declare),
        trace_(trace),
        model_(declare()),
        found_{.shapes = model_->shapes()},
        ties_(found_.shapes),
        graphs_(graphs_of(*model_)) {
    for (const Graph& graph : graphs_) labels_.push_back(ties_.follow(graph));
    found_.uses = weight_uses(graphs_.front(), *model_);
    for (const auto& [name, parameter] : model_->named_parameters()) {
      if (name != parameter.name()) found_.aliases.emplace(parameter.name(), name);
    }
  }

  ChannelGroups find() && {
    gather_groups();
    std::vector<size_t> cuttable(found_.groups.size());
    std::iota(cuttable.begin(), cuttable.end(), 0);
    if (runs_when_cut(cuttable)) return std::move(found_);

    cuttable.clear();
    std::vector<ChannelGroup> groups;
    for (size_t i = 0; i < found_.groups.size(); ++i) {
      cuttable.push_back(i);
      if (runs_when_cut(cuttable)) {
        groups.push_back(found_.groups[i]);
        continue;
      }
      cuttable.pop_back();
      for (const std::string& layer : found_.groups[i].layers) {
        leave_whole(layer, "the forward pass depends on their number");
      }
    }
    found_.groups = std::move(groups);
    return std::move(found_);
  }

 private:
  std::vector<Graph> graphs_of(Module& model) const {
    initialize_without_weights(runtime_, model);
    const NoGrad no_grad(runtime_);
    std::vector<Graph> graphs;
    for (const bool is_training : {false, true}) {
      model.train(is_training);
      graphs.push_back(trace_(model));
    }
    return graphs;
  }

  void leave_whole(const std::string& layer, const std::string& reason) {
    std::vector<ChannelGroups::Whole>& whole = found_.whole;
    const auto same = std::ranges::find(whole, reason, &ChannelGroups::Whole::reason);
    add_once((same == whole.end() ? whole.emplace_back(reason) : *same).layers, layer);
  }

  std::map<int, Places> places_by_root() {
    std::map<int, Places> places;
    for (const auto& [name, axes] : ties_.state()) {
      for (int axis = 0; axis < std::ssize(axes); ++axis) {
        for (int64_t place = 0; place < std::ssize(axes[axis]); ++place) {
          places[ties_.root(axes[axis][place])][{name, axis}].push_back(place);
        }
      }
    }
    return places;
  }

  // Channels that lie on the same axes, equally often, make a group.
  size_t add_to_its_group(int root, const Places& places) {
    std::map<Axis, size_t> outline;
    for (const auto& [axis, list] : places) outline[axis] = list.size();
    const auto [entry, is_new] = group_of_outline_.emplace(outline, found_.groups.size());
    if (is_new) {
      const std::map<std::string, Parameter> parameters = model_->named_parameters();
      ChannelGroup& group = found_.groups.emplace_back();
      for (const auto& [axis, list] : places) {
        const bool is_scored = parameters.contains(axis.first) && !axis.first.ends_with("bias");
        group.members.push_back({axis.first, axis.second, is_scored, std::ssize(list), {}});
      }
      roots_.emplace_back();
    }
    ChannelGroup& group = found_.groups[entry->second];
    ++group.size;
    roots_[entry->second].push_back(root);
    for (ChannelGroup::Member& member : group.members) {
      const std::vector<int64_t>& list = places.at({member.tensor, member.axis});
      member.places.insert(member.places.end(), list.begin(), list.end());
    }
    return entry->second;
  }

  void gather_groups() {
    std::map<int, const std::string*> reasons;
    for (const ChannelTies::Pin& pin : ties_.pins()) {
      for (const int label : pin.labels) reasons.emplace(ties_.root(label), &pin.reason);
    }
    const std::map<int, Places> places = places_by_root();
    std::map<int, size_t> group_of_root;
    for (const auto& [weight, outputs] : ties_.layers()) {
      std::map<int, int64_t> widths;
      for (const int label : outputs) ++widths[ties_.root(label)];
      for (const int label : outputs) {
        const int root = ties_.root(label);
        if (root == ChannelTies::kFixed) continue;
        if (reasons.contains(root)) {
          leave_whole(weight, *reasons.at(root));
          continue;
        }
        if (!group_of_root.contains(root)) {
          group_of_root[root] = add_to_its_group(root, places.at(root));
        }
        ChannelGroup& group = found_.groups[group_of_root[root]];
        group.width = group.layers.empty() ? widths[root] : std::min(group.width, widths[root]);
        add_once(group.layers, weight);
      }
    }
  }

  // Tries a small cut, which differs from group to group, and then the largest.
  bool runs_when_cut(const std::vector<size_t>& groups) {
    for (const bool is_small : {true, false}) {
      KeptChannels kept;
      std::set<int> removed;
      for (const size_t i : groups) {
        const ChannelGroup& group = found_.groups[i];
        const int64_t first = is_small ? group.size - 1 - static_cast<int64_t>(i % 3) : 1;
        for (int64_t channel = std::max<int64_t>(first, 1); channel < group.size; ++channel) {
          found_.remove(group, channel, kept);
          removed.insert(roots_[i][channel]);
        }
      }
      if (!runs_as_foreseen(kept, removed)) return false;
    }
    return true;
  }

  bool runs_as_foreseen(const KeptChannels& kept, const std::set<int>& removed) try {
    const std::unique_ptr<Module> model = declare_();
    model->resize(shapes_with(found_.shapes, kept));
    const std::vector<Graph> graphs = graphs_of(*model);
    const auto stays = [&](int label) { return !removed.contains(ties_.root(label)); };
    for (size_t mode = 0; mode < graphs.size(); ++mode) {
      const Graph& dense = graphs_[mode];
      const Graph& narrow = graphs[mode];
      const auto is_same = [&](const Graph::Op& a, const Graph::Op& b) {
        return is_same_op(dense, a, narrow, b);
      };
      if (narrow.values.size() != dense.values.size() ||
          !std::ranges::equal(dense.ops, narrow.ops, is_same)) {
        return false;
      }
      for (size_t id = 0; id < dense.values.size(); ++id) {
        const Graph::Value& before = dense.values[id];
        const Graph::Value& now = narrow.values[id];
        Shape foreseen;
        for (const auto& axis : labels_[mode][id]) {
          foreseen.push_back(std::ranges::count_if(axis, stays));
        }
        if (now.shape != foreseen || !now.has_same_constant_as(before)) return false;
      }
    }
    return true;
  } catch (const Error&) {
    return false;
  }

  Runtime& runtime_;
  const std::function<std::unique_ptr<Module>()>& declare_;
  const std::function<Graph(Module&)>& trace_;
  std::unique_ptr<Module> model_;
  ChannelGroups found_;
  ChannelTies ties_;
  std::vector<Graph> graphs_;
  std::vector<std::vector<ChannelTies::AxisLabels>> labels_;  // Of each graph's values.
  std::map<std::map<Axis, size_t>, size_t> group_of_outline_;
  std::vector<std::vector<int>> roots_;  // Of each group's channels.
};

}  // namespace

double ChannelGroups::remaining_flops(const KeptChannels& kept) const {
  const auto flops_of = [&](const Shapes& sizes) {
    int64_t flops = 0;
    for (const auto& [weight, count] : uses) flops += count * sizes.at(weight).count();
    return static_cast<double>(flops);
  };
  return uses.empty() ? 1 : flops_of(shapes_with(shapes, kept)) / flops_of(shapes);
}

void ChannelGroups::remove(const ChannelGroup& group, int64_t channel, KeptChannels& kept) const {
  for (const ChannelGroup::Member& member : group.members) {
    const Shape& shape = shapes.at(member.tensor);
    std::vector<std::vector<bool>>& axes = kept[member.tensor];
    axes.resize(shape.rank());
    axes[member.axis].resize(shape[member.axis], true);
    for (int64_t i = 0; i < member.repeats; ++i) {
      axes[member.axis][member.places[channel * member.repeats + i]] = false;
    }
    for (auto [alias, end] = aliases.equal_range(member.tensor); alias != end; ++alias) {
      kept[alias->second] = axes;
    }
  }
}

ChannelGroups find_channel_groups(Runtime& runtime,
                                  const std::function<std::unique_ptr<Module>()>& declare,
                                  const std::function<Graph(Module&)>& trace) {
  return GroupFinder(runtime, declare, trace).find();
}

ChannelGroups find_channel_groups(Runtime& runtime,
                                  const std::function<std::unique_ptr<Module>()>& declare,
                                  const Shape& sample_shape) {
  const Tensor sample = Tensor::zeros(runtime, sample_shape, {.layout = Layout::kChannelsLast});
  return find_channel_groups(runtime, declare,
                             [&](Module& model) { return trace_graph(model, sample); });
}

}  // namespace coppice::nn
