#include "apps/cli/command_line.h"
#include "apps/cli/options.h"
#include "apps/cli/recipe.h"
#include "apps/job/read_options.h"
#include "apps/tasks/catalog.h"
#include "base/strings.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

using test::AllOf;
using test::ElementsAre;
using test::HasSubstr;

Options options_of(const std::string& flags, Command command = Command::kTrain) {
  return read_options(command, parse_command_line(command, split(flags, ' ')), {});
}

std::string refusal_of(const std::string& flags) {
  return test::input_error_of([&] { options_of(flags); });
}

TEST(Torchvision, ItsResNet50CommandLineMeansTheShippedRecipe) {
  Options theirs = options_of(
      "--model resnet50 -b 128 --lr 0.5 --lr-scheduler cosineannealinglr --lr-warmup-epochs 5 "
      "--lr-warmup-method linear --auto-augment ta_wide --epochs 600 --random-erase 0.1 "
      "--weight-decay 0.00002 --norm-weight-decay 0.0 --label-smoothing 0.1 --mixup-alpha 0.2 "
      "--cutmix-alpha 1.0 --train-crop-size 176 --model-ema --val-resize-size 232 --ra-sampler "
      "--ra-reps 4 --data-path imagenet --amp --val-crop-size 224 -j8 --ranks 8 --device cpu");
  EXPECT_EQ(theirs.batch_size, 1024);
  EXPECT_EQ(recipe_text(theirs),
            recipe_text(options_of("--recipe imagenet-resnet50 --ranks 8 --workers 8")));
}

// Each is held against what it means in train.py on eight ranks, in Coppice's own flags.
TEST(Torchvision, ItsPublishedCommandLinesKeepTheirMeaning) {
  const std::string plain =
      "--augment resized-crop-flip --epochs 90 --batch-size 256 --lr 0.1 "
      "--momentum 0.9 --weight-decay 1e-4 --lr-scheduler steplr --lr-step-size 30 --lr-gamma 0.1 "
      "--lr-warmup-method constant ";
  const auto expect_meaning = [&](const std::string& model, const std::string& theirs,
                                  const std::string& ours) {
    const std::string named = "--model " + model + (theirs.empty() ? "" : " ");
    const Options read =
        options_of("--data-path imagenet --ranks 8 --device cpu " + named + theirs);
    Options meant = read;
    meant.TrainingOptions::operator=({});
    meant.TransformOptions::operator=({});
    meant.precision = Precision::kFp32;
    apply_settings(parse_command_line(Command::kTrain, split(plain + named + ours, ' ')).settings,
                   meant);
    EXPECT_EQ(recipe_text(read), recipe_text(meant)) << model;
    EXPECT_NE(declare_model(read, {3, 224, 224, 1000}, {}), nullptr);
  };
  for (const char* model : {"vgg16_bn", "vgg19_bn", "wide_resnet50_2"})
    expect_meaning(model, "", "");
  expect_meaning("resnext50_32x4d", "--epochs 100", "--epochs 100");
  expect_meaning("resnext50_32x4d", "--epochs 100 --amp --batch_size 16",
                 "--epochs 100 --precision bf16 --batch-size 128");
  expect_meaning("mobilenet_v2",
                 "--epochs 300 --lr 0.045 --wd 0.00004 --lr-step-size 1 --lr-gamma 0.98",
                 "--epochs 300 --lr 0.045 --weight-decay 4e-5 --lr-step-size 1 --lr-gamma 0.98");
  for (const char* model : {"mobilenet_v3_large", "mobilenet_v3_small"}) {
    const std::string rest =
        " --lr-step-size 2 --lr-gamma 0.973 --auto-augment imagenet --random-erase 0.2";
    expect_meaning(
        model, "--epochs 600 --opt rmsprop --batch-size 128 --lr 0.064 --wd 0.00001" + rest,
        "--epochs 600 --optimizer rmsprop --batch-size 1024 --lr 0.064 --weight-decay 1e-5" + rest);
  }
  for (const auto& [model, policy] :
       {std::pair{"vit_b_16", "ra"}, {"vit_b_32", "imagenet"}, {"vit_l_32", "ra"}}) {
    const std::string rest =
        " --lr-scheduler cosineannealinglr --lr-warmup-method linear --lr-warmup-epochs 30 "
        "--lr-warmup-decay 0.033 --label-smoothing 0.11 --mixup-alpha 0.2 --clip-grad-norm 1 "
        "--ra-sampler --cutmix-alpha 1.0 --model-ema --auto-augment " +
        std::string(policy);
    expect_meaning(model,
                   "--epochs 300 --batch-size 512 --opt adamw --lr 0.003 --wd 0.3 --amp" + rest,
                   "--epochs 300 --batch-size 4096 --optimizer adamw --lr 0.003 --weight-decay 0.3 "
                   "--precision bf16" +
                       rest);
  }
  const std::string rest =
      " --lr 0.5 --lr-scheduler cosineannealinglr --lr-warmup-method linear --lr-warmup-epochs 5 "
      "--label-smoothing 0.1 --mixup-alpha 0.2 --auto-augment ta_wide --random-erase 0.1 "
      "--weight-decay 0.00002 --norm-weight-decay 0.0 --clip-grad-norm 1 --ra-sampler "
      "--cutmix-alpha 1.0 --model-ema --val-resize-size 232";
  expect_meaning("vit_l_16", "--epochs 600 --batch-size 128" + rest,
                 "--epochs 600 --batch-size 1024" + rest);
}

TEST(Torchvision, BatchSizeCountsForEachRankOnlyBesideDataPath) {
  EXPECT_EQ(options_of("--batch-size 8 --ranks 3 --data here").batch_size, 8);
  EXPECT_EQ(options_of("--batch-size 8 --ranks 3 --data-path here --device cpu").batch_size, 24);
  EXPECT_EQ(options_of("--batch-size 8 --ranks 3 --data-path here --recipe cifar10").batch_size,
            24);
  EXPECT_EQ(options_of("--batch-size 8 --data-path here", Command::kBenchLoader).batch_size, 8);
}

TEST(Torchvision, ItsOtherSpellingsAreRead) {
  const Options options = options_of(
      "--opt SGD_Nesterov --wd=0.5 --mean 1 2 -j=3 --output_dir there --print-freq 7 "
      "--lr-scheduler StepLR --use-v2 --backend PIL --cache-dataset --dist-url env://");
  EXPECT_TRUE(options.nesterov);
  EXPECT_EQ(options.weight_decay, 0.5);
  EXPECT_THAT(options.mean, ElementsAre(1, 2));
  EXPECT_EQ(options.workers, 3);
  EXPECT_EQ(options.out, "there");
  EXPECT_EQ(options.log_every, 7);
  EXPECT_EQ(options.lr_scheduler, Scheduler::kStepLr);
}

TEST(Torchvision, ItsDefaultsComeWithDataPathUnlessThereIsARecipe) {
  const Options options = options_of("--data-path here --opt adamw --ranks 2 --device cpu");
  EXPECT_EQ(options.model, "resnet18");
  EXPECT_EQ(options.epochs, 90);
  EXPECT_EQ(options.batch_size, 64);
  EXPECT_EQ(options.lr, 0.1);
  EXPECT_EQ(options.lr_scheduler, Scheduler::kStepLr);
  EXPECT_EQ(options.lr_warmup_method, Warmup::kConstant);
  EXPECT_EQ(options_of("--data here").lr_scheduler, Scheduler::kCosine);
  EXPECT_EQ(options_of("--data-path here --recipe cifar10").lr_warmup_method, Warmup::kLinear);
}

TEST(Torchvision, WhatIsLackingOrAmbiguousIsRefusedByName) {
  EXPECT_THAT(refusal_of("--batch-size 128 --data here --wd 0.1 --ranks 2"),
              AllOf(HasSubstr("ambiguous"), HasSubstr("--batch-size-per-rank 128")));
  EXPECT_THAT(refusal_of("--opt lion"), HasSubstr("--opt lion: Coppice does not have"));
  EXPECT_THAT(refusal_of("--test-only"), HasSubstr("'eval'"));
  EXPECT_THAT(refusal_of("--start-epoch 3"), HasSubstr("--resume"));
  EXPECT_THAT(refusal_of("--ra-magnitude 9"), HasSubstr("Add --auto-augment ra"));
  EXPECT_THAT(refusal_of("--opt"), HasSubstr("--opt: needs a value"));
  EXPECT_THAT(refusal_of("--amp=1"), HasSubstr("--amp: takes no value"));
  EXPECT_THAT(refusal_of("-b x"), HasSubstr("-b: 'x' is not a whole number"));
}

TEST(TrainingOptions, ThatDoNotGoTogetherAreRefused) {
  EXPECT_THAT(refusal_of("--lr-scheduler multistep"), HasSubstr("--lr-milestones 80 120"));
  EXPECT_THAT(refusal_of("--lr-milestones 3"), HasSubstr("Add --lr-scheduler multistep"));
  EXPECT_THAT(refusal_of("--lr-step-size 3"), HasSubstr("Add --lr-scheduler step"));
  EXPECT_THAT(refusal_of("--recipe cifar10 --lr-milestones 0.5"), HasSubstr("not a whole number"));
  EXPECT_THAT(refusal_of("--betas 0.9"), HasSubstr("two values"));
}

TEST(ShippedRecipes, ServeEveryCommandByNameAndByPath) {
  for (const std::string& name : shipped_recipe_names()) {
    for (const Command command : {Command::kPrune, Command::kTrain, Command::kEval}) {
      EXPECT_EQ(recipe_text(options_of("--recipe " + name, command)),
                recipe_text(options_of("--recipe apps/recipes/" + name + ".toml", command)));
    }
  }
  EXPECT_THAT(options_of("--recipe cifar10.toml").lr_milestones, ElementsAre(80, 120));
  EXPECT_THAT(refusal_of("--recipe cifar"), HasSubstr("cifar10, fashion-mnist"));
}

}  // namespace
}  // namespace coppice::app
