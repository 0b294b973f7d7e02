"""Python with known answers: mix.py PHASE SECONDS. It prints the shares of its thread's CPU time that it measured."""

import ctypes
import os
import random
import sys
import threading
import time

LIBRARY = ctypes.PyDLL("./extension.so")


def heavy(laps):
    total = 0
    for lap in range(laps):  # heavy's loop
        total = (total * 31 + lap) & 0xFFFFF
    return total


def light(laps):  # In 3.10 it shares its bytecode with heavy.
    total = 0
    for lap in range(laps):
        total = (total * 31 + lap) & 0xFFFFF
    return total


def calls_native(laps):
    LIBRARY.native_spin(laps)


def called_back():
    light(random.randrange(1000))


def alternate(end):
    """Each phase lasts about a tenth of a millisecond, far less than it takes to look at a process."""
    callback = ctypes.CFUNCTYPE(None)(called_back)
    phases = {
        "heavy": lambda: heavy(random.randrange(3000)),
        "calls_native": lambda: calls_native(random.randrange(100_000)),
        "called_back": lambda: LIBRARY.native_caller(callback),
    }
    spent = dict.fromkeys(phases, 0.0)
    while time.monotonic() < end:
        for name, phase in phases.items():
            start = time.thread_time()
            phase()
            spent[name] += time.thread_time() - start
    for name, seconds in spent.items():
        print(name, seconds / sum(spent.values()))


def compute(end):
    while time.monotonic() < end:
        heavy(20_000)


def nap(end):
    time.sleep(end - time.monotonic())  # the nap


def threads(end):
    workers = [threading.Thread(target=target, args=(end,)) for target in (compute, compute, nap)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def handler():
    while True:
        try:
            yield
        except ValueError:
            heavy(90_000)


def delegate():
    yield from handler()


class Bystander:
    @property
    def value(self):
        heavy(10_000)


def throw(end):
    generator = delegate()
    next(generator)
    while time.monotonic() < end:
        generator.throw(ValueError)
        Bystander().value


def take_turns(lock, end):
    while time.monotonic() < end:
        with lock:
            time.sleep(0.02)
        time.sleep(0.001)


def contend(end):
    lock = threading.Lock()
    threading.Thread(target=take_turns, args=(lock, end)).start()
    take_turns(lock, end)


def hoard(end):
    kept = [bytearray(1 << 20) for _ in range(100)]
    nap(end)
    print("kept", len(kept))


def fork(end):
    if os.fork() == 0:
        compute(end)
        os._exit(0)
    os.wait()


def rate(end):
    start, rounds = time.monotonic(), 0
    while time.monotonic() < end:
        heavy(5000)
        rounds += 1
    print("work_per_s", rounds / (time.monotonic() - start))


open("ready", "w").close()
globals()[sys.argv[1]](time.monotonic() + float(sys.argv[2]))
