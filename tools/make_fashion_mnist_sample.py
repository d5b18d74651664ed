#!/usr/bin/env python3
"""Makes data/fashion_mnist_sample from the full Fashion-MNIST.

It keeps the first images of each class and deals them out in turn, so that image i has class
i mod 10 and every prefix of a split is as balanced as it can be.
"""

import argparse
import gzip
import struct
from pathlib import Path

CLASSES = 10
SIDE = 28
IMAGES_PER_CLASS = {"train": 600, "t10k": 100}


def read_elements(path: Path) -> bytes:
    content = gzip.decompress(path.read_bytes())
    return content[4 + 4 * content[3] :]


def write_idx(path: Path, shape: list[int], elements: bytes) -> None:
    header = struct.pack(f">4B{len(shape)}I", 0, 0, 8, len(shape), *shape)
    path.write_bytes(gzip.compress(header + elements, mtime=0))


def write_split(source: Path, target: Path, split: str) -> None:
    images_name, labels_name = f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"
    images, labels = read_elements(source / images_name), read_elements(source / labels_name)
    members = [[i for i, label in enumerate(labels) if label == kind] for kind in range(CLASSES)]
    chosen = [indices[turn] for turn in range(IMAGES_PER_CLASS[split]) for indices in members]
    pixels = b"".join(images[i * SIDE * SIDE : (i + 1) * SIDE * SIDE] for i in chosen)
    write_idx(target / images_name, [len(chosen), SIDE, SIDE], pixels)
    write_idx(target / labels_name, [len(chosen)], bytes(labels[i] for i in chosen))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder of the four gzipped IDX files")
    source = parser.parse_args().source
    target = Path(__file__).resolve().parent.parent / "data" / "fashion_mnist_sample"
    for split in IMAGES_PER_CLASS:
        write_split(source, target, split)


if __name__ == "__main__":
    main()
