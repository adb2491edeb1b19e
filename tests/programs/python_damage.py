"""
Damages its own frames for the length of one malloc, in a different way for each size. The argument
is the library built from python_damage.c.
"""

import ctypes
import sys

library = ctypes.PyDLL(sys.argv[1])
word = ctypes.c_size_t
MINOR = sys.version_info.minor
CALLER, CODE = (24, 32) if MINOR < 11 else (48, 32) if MINOR == 11 else (8, 0)
SECRET = "pass" + "word" * 2 + str(12345)


def address_of(frame):
    return id(frame) if MINOR < 11 else word.from_address(id(frame) + 24).value


def inner():
    own, middle_frame = address_of(sys._getframe()), address_of(sys._getframe(1))
    link = word(middle_frame + CALLER)
    lookalike = (SECRET,) * 11 + (SECRET, SECRET, SECRET.encode(), SECRET.encode())
    for size, (slot, value) in enumerate([
        (link, word.from_address(link.value).value),
        (link, own),
        (link, middle_frame),
        (link, 1),
        (link, 0xdead000000000000),
        (link, 0x7000000001),
        (link, id(lookalike)),
        (word(address_of(sys._getframe(2)) + CODE), 0x7000000000),
        (word(address_of(sys._getframe(2)) + CODE), id(lookalike)),
    ], 9000):
        library.allocate_with(slot, word(value), word(size))
    library.allocate_after_release(link, word(9100))
    library.allocate_during_releases(link, 3000)


def middle():
    inner()


def outer():
    middle()


outer()
print("unharmed")
