"""What NVIDIA's driver offers beyond pyopencl. It is called through ctypes, which lets go of Python's lock."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

DRIVER = "libnvidia-opencl.so.1"
DEVICE_TYPE = 1 << 2  # CL_DEVICE_TYPE_GPU
HOST_BUFFERS = "cl_nv_create_buffer"
_READ_WRITE = _LOCATION_HOST = 1

early_contexts: dict[int, int] = {}  # handles, by the device's; whoever takes one owns it


def head_start(loader: ctypes.CDLL, listing: threading.Thread, listed: ctypes.Array[c_void_p]) -> Callable[[], None]:
    """A job that starts this driver while `listing` is still busy with others, and then makes its one GPU's context."""
    try:
        find = CFUNCTYPE(c_void_p, c_char_p)(("clGetExtensionFunctionAddress", ctypes.CDLL(DRIVER)))
    except (OSError, AttributeError):
        return lambda: None
    list_platforms = CFUNCTYPE(c_int, c_uint, c_void_p, c_void_p)(find(b"clIcdGetPlatformIDsKHR"))
    make_context = CFUNCTYPE(c_void_p, c_void_p, c_uint, c_void_p, c_void_p, c_void_p, c_void_p)
    create = make_context(("clCreateContext", loader))

    def job() -> None:
        platform, device, count = c_void_p(), c_void_p(), c_uint()
        list_platforms(1, byref(platform), None)
        listing.join()
        if platform.value and platform.value in listed[:]:  # else it has no GPU, or the user hides it from the loader
            loader.clGetDeviceIDs(platform, c_uint64(DEVICE_TYPE), 1, byref(device), byref(count))
        if device.value and count.value == 1 and (context := create(None, 1, byref(device), None, None, None)):
            early_contexts[device.value] = context

    return job


def host_buffer(loader: ctypes.CDLL, platform: int, context: int, nbytes: int) -> int | None:
    """The handle of a buffer that stays in pinned host memory while kernels use it."""
    find = CFUNCTYPE(c_void_p, c_void_p, c_char_p)(("clGetExtensionFunctionAddressForPlatform", loader))
    if not (address := find(platform, b"clCreateBufferNV")):
        return None
    create = CFUNCTYPE(c_void_p, c_void_p, c_uint64, c_uint64, c_size_t, c_void_p, c_void_p)(address)
    handle: int | None = create(context, _READ_WRITE, _LOCATION_HOST, nbytes, None, byref(c_int()))
    return handle
