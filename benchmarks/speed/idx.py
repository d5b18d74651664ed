"""Reads and writes Fashion-MNIST's files."""

import gzip
import struct
from pathlib import Path

import numpy

SAMPLE = Path(__file__).parents[2] / "data/fashion_mnist_sample"
MEAN = 0.286
STD = 0.353


def read(path: Path) -> numpy.ndarray:
    content = gzip.decompress(path.read_bytes())
    axes = content[3]
    shape = struct.unpack_from(f">{axes}I", content, 4)
    return numpy.frombuffer(content, numpy.uint8, offset=4 + 4 * axes).reshape(shape)


def read_split(folder: Path, name: str, limit: int) -> tuple[numpy.ndarray, numpy.ndarray]:
    images = read(folder / f"{name}-images-idx3-ubyte.gz")
    return images[:limit], read(folder / f"{name}-labels-idx1-ubyte.gz")[:limit]


def write(path: Path, array: numpy.ndarray) -> None:
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    path.write_bytes(header + array.tobytes())
