"""Compares the logits of the published ViT-B/16 with those of Hugging Face's transformers.

The model is google/vit-base-patch16-224. Its configuration has a norm epsilon of 1e-12, where
torchvision, timm and Coppice have 1e-6, so both are tried. It fails if, with equal epsilons, a
logit differs by more than 1e-3. Build //apps/examples:logits first.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.transforms import functional
from transformers import ViTForImageClassification

MODEL = "google/vit-base-patch16-224"
LOGITS = Path(__file__).parents[1] / "bazel-bin/apps/examples/logits"


def pixels_of(path: str) -> torch.Tensor:
    image = Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
    return functional.to_tensor(image) * 2 - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    images = torch.stack([pixels_of(path) for path in parser.parse_args().photos])
    weights = hf_hub_download(MODEL, "model.safetensors")
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = f"{folder}/images", f"{folder}/logits"
        save_file({"images": images}, inputs)
        subprocess.run([LOGITS, "vit_b_16", weights, inputs, outputs], check=True)
        ours = load_file(outputs)["logits"]

    torch.set_grad_enabled(False)
    for epsilon in (1e-12, 1e-6):
        peer = ViTForImageClassification.from_pretrained(MODEL, layer_norm_eps=epsilon)
        theirs = peer(images).logits
        difference = float((ours - theirs).abs().max())
        same = int((ours.argmax(1) == theirs.argmax(1)).sum())
        print(f"epsilon {epsilon}: within {difference:.1e}, top class same in {same}/{len(images)}")
    if not difference <= 1e-3:
        sys.exit("the logits differ")


if __name__ == "__main__":
    main()
