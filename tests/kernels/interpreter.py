"""A card whose kernels run in Triton's interpreter, on the CPU."""

import threading
from unittest import mock

import jax
import numpy as np
from triton.runtime import interpreter

from vmcshard.kernels.gpu import card

# The interpreter patches Triton's language while it runs, and devices run side by side.
_ONE_AT_A_TIME = threading.Lock()


class _Buffer:
    def __init__(self, array):
        self.array, self.dtype = array, array.dtype

    def data_ptr(self):
        return self.array.ctypes.data


class _InPlace(interpreter.GridExecutor):
    """Triton's own would copy PyTorch tensors to the host and back."""

    def _init_args_hst(self, arguments, keywords):
        return arguments, keywords

    def _restore_args_dev(self, *_):
        pass


def _patching_once():
    """Triton patches its language anew for each nested call, which is most of its time."""
    patch, scopes = interpreter._patch_lang, {}

    def once(function):
        module = function.__globals__["__name__"]
        return scopes.get(module) or scopes.setdefault(module, patch(function))

    return mock.patch.object(interpreter, "_patch_lang", once)


class Interpreter(card.Card):
    def launch(self, buffers, warps, **constants):
        def run(*given):
            arrays = [np.array(array) for array in given]
            program = card._program
            with _ONE_AT_A_TIME, np.errstate(all="ignore"), _patching_once():
                executor = _InPlace(program.rewrite(), program.arg_names, (len(arrays[3]),))
                executor(*map(_Buffer, arrays + arrays[3:]), **constants)
            return arrays[3:]

        return jax.pure_callback(run, buffers[3:], *buffers)


def any_card():
    """The GPU that the tests run on, or else the interpreter."""
    device = jax.devices()[0]
    return Interpreter(90) if device.platform == "cpu" else card.Card.of(device)
