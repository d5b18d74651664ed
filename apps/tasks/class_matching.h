#pragma once

#include <string>
#include <vector>

#include "apps/cli/options.h"
#include "apps/run/model_card.h"

// Which output of loaded weights stands for which class of the data. `names` are the data's, by
// label. With --classes none of this applies: that file gives each class its output.
namespace coppice::app {

// The classes in the order of the weights' outputs, or `names` if nothing says another. An output
// that the data lack keeps its own name.
std::vector<std::string> classes_in_order_of(const ModelCard& card,
                                             const std::vector<std::string>& names,
                                             const Options& options);

// Given classes in that order: what shows that the weights learnt others, or "".
std::string sign_of_other_classes(const ModelCard& card, const std::vector<std::string>& names);

// Throws InputError if the classes are numbers whose order as text is not their order by value, and
// the card does not say which of the two the weights learnt.
void require_known_order(const ModelCard& card, const std::vector<std::string>& names,
                         const Options& options);

// Throws InputError if `names`, from the --classes `file`, are the card's in another order.
void require_order_of(const ModelCard& card, const std::vector<std::string>& names,
                      const std::string& file);

std::string checksum_of_class_names(const std::vector<std::string>& names);

}  // namespace coppice::app
