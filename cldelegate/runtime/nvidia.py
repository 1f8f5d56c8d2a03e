"""What NVIDIA's driver offers beyond pyopencl. It is called through ctypes, which lets go of Python's lock."""

from __future__ import annotations

import ctypes
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

DRIVER = "libnvidia-opencl.so.1"
DEVICE_TYPE = 1 << 2  # CL_DEVICE_TYPE_GPU
HOST_BUFFERS = "cl_nv_create_buffer"
_READ_WRITE = _LOCATION_HOST = 1
_GET_DEVICE_IDS, _CREATE_CONTEXT = 2, 4  # positions in the table of functions that every driver's objects point to


def start_driver() -> int | None:
    """Its platform's handle, if there is such a driver and its objects can be made without the loader."""
    try:
        find = CFUNCTYPE(c_void_p, c_char_p)(("clGetExtensionFunctionAddress", ctypes.CDLL(DRIVER)))
    except (OSError, AttributeError):
        return None
    platform = c_void_p()
    if (address := find(b"clIcdGetPlatformIDsKHR")) and not find(b"clIcdSetPlatformDispatchDataKHR"):
        CFUNCTYPE(c_int, c_uint, c_void_p, c_void_p)(address)(1, byref(platform), None)
    return platform.value


def sole_gpu_context(platform: int) -> int | None:
    """A new context's handle, unless there are GPUs to choose among. The loader's calls would wait for all drivers."""
    table = ctypes.cast(platform, POINTER(POINTER(c_void_p)))[0]
    list_devices = CFUNCTYPE(c_int, c_void_p, c_uint64, c_uint, c_void_p, c_void_p)(table[_GET_DEVICE_IDS])
    create = CFUNCTYPE(c_void_p, c_void_p, c_uint, c_void_p, c_void_p, c_void_p, c_void_p)(table[_CREATE_CONTEXT])
    device, count = c_void_p(), c_uint()
    list_devices(platform, DEVICE_TYPE, 1, byref(device), byref(count))
    return create(None, 1, byref(device), None, None, byref(c_int())) if count.value == 1 else None


def host_buffer(loader: ctypes.CDLL, platform: int, context: int, nbytes: int) -> int | None:
    """The handle of a buffer that stays in pinned host memory while kernels use it."""
    find = CFUNCTYPE(c_void_p, c_void_p, c_char_p)(("clGetExtensionFunctionAddressForPlatform", loader))
    if not (address := find(platform, b"clCreateBufferNV")):
        return None
    create = CFUNCTYPE(c_void_p, c_void_p, c_uint64, c_uint64, c_size_t, c_void_p, c_void_p)(address)
    handle: int | None = create(context, _READ_WRITE, _LOCATION_HOST, nbytes, None, byref(c_int()))
    return handle
