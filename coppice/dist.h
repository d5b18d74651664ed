#pragma once

// Public. Starting ranks, their failure reports, traces, collectives, DDP, SyncBatchNorm, FSDP,
// ZeRO-1 and compression. It includes coppice/nn.h.

// IWYU pragma: begin_exports
#include "coppice/nn.h"
#include "dist/collectives/differentiable.h"
#include "dist/collectives/process_group.h"
#include "dist/ddp/communication_hook.h"
#include "dist/ddp/compressor.h"
#include "dist/ddp/data_parallel.h"
#include "dist/ddp/sync_batch_norm.h"
#include "dist/diagnostics/job_trace.h"
#include "dist/diagnostics/postmortem.h"
#include "dist/fsdp/fsdp.h"
#include "dist/fsdp/whole_tensors.h"
#include "dist/launch/supervisor.h"
#include "dist/methods/diloco.h"
#include "dist/methods/power_sgd.h"
#include "dist/methods/top_k.h"
#include "dist/methods/zero1.h"
#include "dist/parallelism/parallelism.h"
#include "dist/rendezvous/membership.h"
#include "dist/system/exit_status.h"
// IWYU pragma: end_exports
