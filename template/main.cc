#include "coppice/app.h"
#include "shape_images.h"
#include "shape_net.h"
#include "share_of_row.h"

int main(int argc, char** argv) {
  return coppice::run_app(
      argc, argv,
      {.models = {{"shape-net", coppice::build_model<ShapeNet>}},
       .datasets = {{"shapes", open_shapes}},
       .defaults = {"--model=shape-net", "--data=shapes", "--criterion=row-share",
                    "--batch-size=32", "--lr=0.05", "--levels=2", "--rate=0.4"},
       .criteria = {{"row-share", std::make_unique<ShareOfRow>}}});
}
