"""Total training throughput by the number of trials that share a GPU, on random pixels."""

import multiprocessing
import time

import torch

from tests.benchmarks.epoch import trainer_of

POLICY = {"prime.depth": 3, "zoom.max": 1.5}
# Each workload's settings and the images in one of its epochs.
WORKLOADS = {
    "full": [
        ({"model": "resnet18", "image_size": 224, "train.batch_size": 64}, 512),
        ({"model": "small", "image_size": 40, "train.batch_size": 32}, 960),
    ],
    "tiny": [({"model": "small", "image_size": 16, "train.batch_size": 8}, 16)],
}
# The numbers of trials at once, and the seconds for which each number is timed.
TURNS = {"full": ((1, 2, 3, 4, 6, 8), 1.5), "tiny": ((1, 2), 0.1)}


def train_in_turns(index, size, device, barrier):
    """One trial's process. For each workload, its images a second in each turn, and its memory."""
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    (counts, seconds), results = TURNS[size], []
    try:
        for changes, images in WORKLOADS[size]:
            trainer, rates = trainer_of(changes | POLICY, images, device), []
            float(trainer.train_epoch())
            for count in counts:
                barrier.wait()
                started, epochs = time.perf_counter(), 0
                while index < count and time.perf_counter() - started < seconds:
                    float(trainer.train_epoch())
                    epochs += 1
                rates.append(epochs and epochs * images / (time.perf_counter() - started))
            barrier.wait()
            results.append((rates, torch.cuda.memory_reserved()))
            del trainer
            torch.cuda.empty_cache()
    except BaseException:
        barrier.abort()  # The other processes would wait for this one for ever.
        raise
    return results


def main(options):
    if options.device == "cpu" and options.size == "full":
        print("This needs a GPU. With --size tiny, it runs on the CPU.")
        return
    counts, context = TURNS[options.size][0], multiprocessing.get_context("spawn")
    if options.device != "cpu":  # Each process needs a core, and up to 6 GB while it warms up.
        torch.cuda.empty_cache()
        most = min(context.cpu_count(), torch.cuda.mem_get_info()[0] // (6 * 10**9))
        counts = [count for count in counts if count <= max(most, 1)]
    with context.Manager() as manager, context.Pool(max(counts)) as pool:
        shared = options.size, options.device, manager.Barrier(max(counts))
        results = pool.starmap(train_in_turns, [(i, *shared) for i in range(max(counts))], 1)
    for (changes, _), own in zip(WORKLOADS[options.size], zip(*results, strict=True), strict=True):
        totals = {count: sum(rates[at] for rates, _ in own) for at, count in enumerate(counts)}
        memory = max(memory for _, memory in own) / 10**9
        print(
            f"{changes['model']} at {changes['image_size']} px, {memory:.2f} GB reserved by a trial"
        )
        for count, total in totals.items():
            print(f"  trials_per_gpu {count}: {total:>10,.0f} images/s, {total / totals[1]:.2f}x")
