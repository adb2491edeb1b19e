"""
Allocates a block of its own size in each kind of place, and prints what Python itself says of the
stack there: a JSON object from each size to [function, file, line], innermost first. With the
argument "wait" it first starts a thread, prints "ready", and reads stdin to its end.
"""

import asyncio
import contextlib
import json
import os
import sys
import threading
import traceback
import zlib

stacks, kept = {}, []
FIRST_SIZE = 70001


def note(size, block, stack):
    kept.append(block)
    stacks[size] = [[frame.name, frame.filename, frame.lineno] for frame in reversed(stack)]


def take():
    size = FIRST_SIZE + 64 * len(stacks)
    note(size, bytearray(size), traceback.extract_stack())
    return 0


def recurse(depth):
    return recurse(depth - 1) if depth else take()


def through_c(depth):
    return list(map(through_c, [depth - 1])) if depth else take()


def numbers():
    yield take()
    yield from (take() for _ in range(2))
    try:
        yield 0
    finally:
        take()


async def leaf():
    take()
    await asyncio.sleep(0)
    take()


async def tasks():
    await asyncio.gather(leaf(), leaf())
    await leaf()


@contextlib.contextmanager
def managed():
    try:
        yield take()
    except KeyError:
        take()


class Thing:
    def __init__(self):
        take()

    def __del__(self):
        take()

    def __getattr__(self, name):
        return take()


def größe():
    take()


def 函数():
    take()


def generated():
    """Code objects that are freed at once, so that the next has the same address."""
    for number in range(10, 30):
        source = "\n" * (number % 3) + f"def made_{number}():\n take()\nmade_{number}()"
        names = {"take": take}
        exec(compile(source, f"<made {number} \N{SNAKE}>" if number < 12 else f"<made {number}>",
                     "exec"), names)
        names.clear()
    long_module = "".join(f"x = {number}\n" + "\n" * (number % 300) for number in range(900))
    exec(compile(long_module + "take()", "<long>", "exec"), {"take": take})


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    return thread


def in_child():
    reader, writer = os.pipe()
    if not os.fork():
        take()
        os.write(writer, json.dumps(stacks.popitem()).encode())
        os._exit(0)
    size, stack = json.loads(os.read(reader, 1 << 16))
    stacks[size] = stack
    os.wait()


def without_the_gil():
    zlib.compress(b"x")


def main():
    go = threading.Event()
    early = in_thread(lambda: go.wait() and take())
    if sys.argv[1:] == ["wait"]:
        print("ready", flush=True)
        sys.stdin.read()
    go.set()
    early.join()
    for _ in range(12):  # until the interpreter has specialized the calls
        Thing().missing

    class Local:
        take()

    recurse(100)
    through_c(30)
    sorted([1],
           key=lambda _: take())
    [take() for _ in range(1)]
    generator = numbers()
    for _ in range(4):
        next(generator)
    generator.close()
    asyncio.run(tasks())
    with managed():
        raise KeyError
    größe()
    函数()
    generated()
    for _ in range(3):
        in_thread(take).join()
    in_thread(without_the_gil).join()
    in_child()
    print(json.dumps(stacks), flush=True)
    os._exit(0)


main()
