"""Fine-tuning distilgpt2 with LoRA under a KL budget, beside a plain loop with a fixed penalty.

python -m benchmarks.kl_budget [cost | budgets]
"""

import argparse
import multiprocessing
import statistics
import time

import torch

from examples.kl_budget import BATCH, fine_tune, loss_and_divergence, mean_divergence, texts, with_lora
from lagopt import Lagrangian, at_most

from .common import finish, peak_megabytes, record, use_one_thread

BUDGETS = (0.003, 0.03, 0.3)
LOOPS = ("plain", "lagrangian")


def stepper(loop):
    model = with_lora()
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-3)
    lagrangian = Lagrangian([at_most(mean_divergence, 0.03)]) if loop == "lagrangian" else None

    def step(tokens):
        start = time.process_time()
        loss, divergence = loss_and_divergence(model, tokens)
        (loss + divergence.mean() if lagrangian is None else lagrangian(loss, divergence)).backward()
        optimizer.step()
        optimizer.zero_grad()
        if lagrangian is not None:
            lagrangian.step()
        return time.process_time() - start

    return step


def peak_of(loop):
    use_one_thread()
    step = stepper(loop)
    for tokens in texts()[0].split(BATCH)[:10]:
        step(tokens)
    return peak_megabytes()


def cost():
    """Each loop's memory is that of a process of its own. For time, they take turns in one."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        peaks = pool.map(peak_of, LOOPS, chunksize=1)
    steps = [stepper(loop) for loop in LOOPS]
    turns = [[step(tokens) for step in steps] for tokens in texts()[0].split(BATCH)[:30]]
    seconds = [statistics.median(each) for each in zip(*turns, strict=True)]
    found = zip(LOOPS, seconds, peaks, strict=True)
    rows = [{"loop": loop, "seconds_a_step": each, "peak_megabytes": peak} for loop, each, peak in found]
    print(record("kl_budget_cost", rows))
    return {
        "at most 1.05 times the time a step": seconds[1] <= 1.05 * seconds[0],
        "at most 1.1 times the peak memory": peaks[1] <= 1.1 * peaks[0],
    }


def budgets():
    rows = []
    for budget in BUDGETS:
        result = fine_tune(with_lora(), *texts(), budget)
        share = result.value / budget
        rows.append(
            {"budget": budget, "share_used": share, "multiplier": result.multiplier, "met": result.met}
        )
        record("kl_budget", rows)
    return {
        f"within 10% of {row['budget']}, and met": row["met"] and row["share_used"] >= 0.9 for row in rows
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["cost", "budgets"])
    only = parser.parse_args().part
    use_one_thread()
    parts = [part for part in (cost, budgets) if only in (None, part.__name__)]
    finish({target: reached for part in parts for target, reached in part().items()})
