#pragma once

// Public. Starting ranks, their failure reports, collectives, DDP, SyncBatchNorm and FSDP. It
// includes coppice/nn.h.

// IWYU pragma: begin_exports
#include "coppice/nn.h"
#include "dist/ddp/communication_hook.h"
#include "dist/ddp/data_parallel.h"
#include "dist/fsdp/fsdp.h"
#include "dist/fsdp/fsdp_options.h"
#include "dist/fsdp/whole_tensors.h"
#include "dist/launch/exit_status.h"
#include "dist/launch/membership.h"
#include "dist/launch/supervisor.h"
#include "dist/parallelism/parallelism.h"
#include "dist/postmortem/postmortem.h"
#include "dist/process_group.h"
#include "dist/sync_batch_norm.h"
// IWYU pragma: end_exports
