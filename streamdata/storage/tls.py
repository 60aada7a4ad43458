"""TLS for our own connections, and reading many of its records in one call.

Python reads one record of 16 kB at a time, and waits for the GIL after each. Beside a thread that
runs Python, that is 3 MB/s a connection. OpenSSL's buffering filter has the same loop in C, so
large reads go through it. The handshake, its checks and all errors remain Python's.
"""

import _ssl
import ctypes
import functools
import platform
import ssl
import threading
import weakref
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import Any

from streamdata.lru import Lru
from streamdata.storage.process import PerProcess

_RECORD_BYTES = 16 << 10
_READ_AHEAD_BYTES = 256 << 10  # Without it, each record takes two system calls.
_BIO_CLOSE, _BIO_CTRL_PENDING, _BIO_C_SET_SSL = 1, 10, 109
_FUNCTIONS: dict[str, list[Any]] = {  # the result, then the arguments
    "BIO_ctrl": [c_long, c_void_p, c_int, c_long, c_void_p],
    "BIO_f_buffer": [c_void_p],
    "BIO_f_ssl": [c_void_p],
    "BIO_free_all": [None, c_void_p],
    "BIO_new": [c_void_p, c_void_p],
    "BIO_push": [c_void_p, c_void_p, c_void_p],
    "BIO_read": [c_int, c_void_p, c_void_p, c_int],
    "ERR_clear_error": [None],
    "SSL_set_default_read_buffer_len": [None, c_void_p, c_size_t],
    "SSL_set_quiet_shutdown": [None, c_void_p, c_int],
    "SSL_set_read_ahead": [None, c_void_p, c_int],
    "SSL_up_ref": [c_int, c_void_p],
}

_contexts = PerProcess(lambda: Lru[object, ssl.SSLContext](8))
_loading = PerProcess(threading.Lock)


def context(verify: bool | str) -> ssl.SSLContext:
    """`verify` is a CA bundle, True for the system's, or False for no check."""

    def load() -> ssl.SSLContext:
        made = ssl.create_default_context(cafile=verify if isinstance(verify, str) else None)
        made.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As botocore, for private CAs.
        made.sslsocket_class = BulkSocket
        if verify is False:
            made.check_hostname = False
            made.verify_mode = ssl.CERT_NONE
        return made

    with _loading.value:  # Parsing a bundle is slow, and all threads want it at the same moment.
        return _contexts.value.get((verify, ssl.get_default_verify_paths()), load)


@functools.cache
def _openssl() -> Any:
    """The very library that `ssl` uses. None in a Python that has it built in and hidden."""
    try:
        library: Any = ctypes.PyDLL(_ssl.__file__)  # These calls keep the GIL,
        library.BIO_read = ctypes.CDLL(_ssl.__file__).BIO_read  # and this one doesn't.
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (AttributeError, OSError):
        return None
    return library if platform.python_implementation() == "CPython" else None


class BulkSocket(ssl.SSLSocket):
    """Its `recv_into` takes all that has arrived. It must have a timeout."""

    _sslobj: Any

    def recv_into(self, buffer: Any, nbytes: int | None = None, flags: int = 0) -> int:
        if not nbytes and _RECORD_BYTES < len(buffer) < 2**31 and (chain := self._chain):
            openssl, address = _openssl(), ctypes.addressof(ctypes.c_char.from_buffer(buffer))
            count = openssl.BIO_read(chain, address, len(buffer))
            openssl.ERR_clear_error()  # A broken connection fails Python's read too.
            if count == len(buffer) and openssl.BIO_ctrl(chain, _BIO_CTRL_PENDING, 0, None):
                raise ConnectionError("the body is longer than it said")
            if count > 0:
                return count
        return super().recv_into(buffer, nbytes, flags)

    @functools.cached_property
    def _chain(self) -> int | None:
        """OpenSSL's buffering filter on top of this connection, where that can be had."""
        if (openssl := _openssl()) is None:
            return None
        # CPython's struct begins with the socket, OpenSSL's connection and the context.
        fields = (c_void_p * 3).from_address(id(self._sslobj) + object.__basicsize__)
        _, connection, its_context = fields
        if its_context != id(self.context):
            return None
        openssl.SSL_set_read_ahead(connection, 1)
        openssl.SSL_set_default_read_buffer_len(connection, _READ_AHEAD_BYTES)
        openssl.SSL_set_quiet_shutdown(connection, 1)  # The chain outlives the descriptor.
        openssl.SSL_up_ref(connection)
        records = openssl.BIO_new(openssl.BIO_f_ssl())
        openssl.BIO_ctrl(records, _BIO_C_SET_SSL, _BIO_CLOSE, connection)
        chain = openssl.BIO_push(openssl.BIO_new(openssl.BIO_f_buffer()), records)
        weakref.finalize(self, openssl.BIO_free_all, chain).atexit = False
        return chain
