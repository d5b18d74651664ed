#pragma once

// Every built-in model. Each turns images [N, channels, height, width] into logits [N, classes],
// once initialize() has given it values.

#include "nn/models/lenet.h"
#include "nn/models/resnet.h"
#include "nn/models/vit.h"
