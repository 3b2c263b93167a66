"""Tell damaged data, which stays damaged, from a fault that may be gone on the next try."""

import re

_DECODERS = {
    *("imagecodecs", "numcodecs", "tifffile", "openslide", "glymur", "wsidicom", "PIL"),
    *("zlib", "gzip", "_lzma"),
}
# Decoders written in C raise built-in types, and OpenSlide has one type for all, so text counts.
_OF_DECODING = re.compile(
    r"decod|decompress|compressed|corrupt|jpeg|marker|huffman|truncated|premature|broken data"
    r"|checksum|reshape|bogus|subsampling",
    re.IGNORECASE,
)
_OF_ACCESS = re.compile(
    r"timed? ?out|input/output|i/o (error|operation)|stale file|closed file|connection|network"
    r"|host is down|permission denied|no such file|too many open|(allocate|out of|insufficient) "
    r"memory|(couldn't|cannot) (open|seek|read raw)|short read|read error",
    re.IGNORECASE,
)


def is_access_error(error: BaseException) -> bool:
    """Tell whether a disk, a network or memory failed, here or in the error's cause."""
    return (
        isinstance(error, TimeoutError | ConnectionError | PermissionError | MemoryError)
        or (isinstance(error, OSError) and bool(error.errno))
        or bool(_OF_ACCESS.search(str(error)))
        or (error.__cause__ is not None and is_access_error(error.__cause__))
    )


def is_decoding_error(error: BaseException) -> bool:
    """Tell whether bytes were read, and a decoder could make no picture of them."""
    if is_access_error(error):
        return False
    is_built_in = isinstance(error, ValueError | RuntimeError | OSError | EOFError)
    return type(error).__module__.partition(".")[0] in _DECODERS or (
        is_built_in and bool(_OF_DECODING.search(str(error)))
    )
