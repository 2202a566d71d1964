"""Whether a GPU is possible here. Asking torch would add two seconds to a job."""

import ctypes


def has_gpu_driver() -> bool:
    """torch and onnxruntime reach a GPU only through this library."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
