#pragma once

namespace coppice::stand_in {

// Explains a crash that stands for a device fault, then passes it to the handler that was there.
void InstallFaultHandler();

}  // namespace coppice::stand_in
