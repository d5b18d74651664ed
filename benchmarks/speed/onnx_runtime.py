"""Runs exported levels in ONNX Runtime, on one thread."""

import time
from pathlib import Path

import numpy
import onnxruntime

from speed.processes import run


def export(coppice: Path, level: Path, file: Path) -> onnxruntime.InferenceSession:
    run([coppice, "export", level, file])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


def milliseconds(session: onnxruntime.InferenceSession, image: numpy.ndarray) -> float:
    began = time.perf_counter()
    session.run(None, {"images": image})
    return 1000 * (time.perf_counter() - began)
