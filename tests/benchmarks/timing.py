"""Times rivals in turn, so that a busy machine slows them all alike."""

import statistics
import time

import torch


def thread_counts(options):
    """Sets each number of threads in turn. A GPU needs only one."""
    for threads in options.threads if options.device == "cpu" else (1,):
        torch.set_num_threads(threads)
        yield threads


def rounds_on(device):
    """A GPU's times vary less than those of a shared CPU."""
    return 31 if device == "cpu" else 7


def clock():
    """On one CPU thread, the process's own time, which other programs hardly disturb."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    elif torch.get_num_threads() == 1:
        return time.process_time()
    return time.perf_counter()


def seconds_per_call(calls, rounds=31, least=0.1):
    """The median over `rounds`, for each named function, after a call to warm it up."""
    times = {name: [] for name in calls}
    for call in calls.values():
        call()
    for _ in range(rounds):
        for name, call in calls.items():
            count, started = 0, clock()
            while not count or clock() - started < least:
                call()
                count += 1
            times[name].append((clock() - started) / count)
    return {name: statistics.median(own) for name, own in times.items()}


def one_by_one(transform, images):
    """torchvision draws once for each call, so a draw for each image takes a call for each."""
    return torch.stack([transform(image) for image in images])


def print_rates(title, seconds, items, unit="images/s"):
    """The first entry is ours."""
    ours = next(iter(seconds.values()))
    print(title)
    for name, own in seconds.items():
        print(f"  {name:<44}{items / own:>12,.1f} {unit}   ours is {own / ours:6.2f}x", flush=True)
