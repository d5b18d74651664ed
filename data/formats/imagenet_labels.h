#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/formats/label_table.h"

// ImageNet's two files that have a label on each line, and name no images.
namespace coppice::data {

// ILSVRC2012_validation_ground_truth.txt, or imagenet_2012_validation_synset_labels.txt.
bool is_imagenet_list(const std::string& path);

// Gives its lines, in order, to those of `images` that are named as ImageNet's validation images.
// Throws InputError unless they are as many.
LabelTable read_imagenet_list(const std::string& path, const std::vector<std::string>& images);

// Such as n01440764.
bool is_wordnet_id(std::string_view name);

// Those of the development kit's meta.mat, where the first is that of label 1.
std::vector<std::string> wordnet_ids_in(std::string_view mat_file);

}  // namespace coppice::data
