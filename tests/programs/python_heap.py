"""Calls the function that each line of input names, and prints how many blocks Python has."""

import functools
import gc
import sys
import threading

SECRET = "".join(reversed("2retnuh"))


class Order:
    def __init__(self, number):
        self.note = f"{SECRET} {number}"


class Slotted:
    __slots__ = ("note",)


class Registry:
    entries = []


class Ring:
    pass


@functools.lru_cache(None)
def remembered(size):
    return "x" * size


def fill():
    orders.extend(Order(number) for number in range(20000))
    by_name.update((f"{SECRET}{number}", SECRET.encode() * 100) for number in range(1000))
    Registry.entries.extend(Slotted() for _ in range(7000))
    globals()[sys.intern(SECRET)] = bytearray(SECRET.encode() * 100000)
    for size in range(1000):
        remembered(size)
    for _ in range(3000):
        ring = Ring()
        ring.next = ring
    del orders[::2]


def rest():
    pass


def lose():
    """As an extension that forgets a Py_DECREF."""
    import ctypes

    for number in range(1000):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(complex(number, 1)))


def churn():
    def move():
        queue = [b""] * 5000
        for number in range(1 << 62):
            queue[number * 7 % 5000] = {"text": str(number) * (number % 150), "real": number / 3}
            queue.append(queue.pop(0))

    for _ in range(2):
        threading.Thread(target=move, daemon=True).start()


def serve():
    rows = [(number,) for number in range(5000)]
    while rows:
        print(sys.getallocatedblocks(), flush=True)
        globals()[sys.stdin.readline().strip()]()


orders = []
by_name = {}
gc.disable()
serve()
