"""Cloning, GAIL and multi-agent GAIL on the particle tasks, under limits, and in mpe2 and Gymnasium.

A score runs from 0 for random play to 1 for the scripted expert. Settings were chosen on seeds from 100 up.
"""

import time
import warnings
from functools import cache
from itertools import product

import gymnasium
import numpy as np
import pandas as pd
import torch
from mpe2 import simple_speaker_listener_v4

from lagopt_imitate import clone, evaluate, imitate, record
from lagopt_imitate.particles import KeepAway, PredatorPrey, SpeakerListener, Spread

from .common import finish
from .runs import Runs, arguments

TASKS = {
    "speaker-listener": SpeakerListener,
    "spread": Spread,
    "keep-away": KeepAway,
    "predator-prey": PredatorPrey,
}
EPISODES, JUDGING_SEED, MOST_SECONDS = 2_000, 1_000, 90
COOPERATIVE = ("centralised", "decentralised")
FLOORS = {"none": None, "binding": -12, "slack": -25, "impossible": -4}
# More agents cost more a round, and a run may take 90 seconds.
ROUNDS = {"speaker-listener": 250, "spread": 150, "keep-away": 150, "predator-prey": 70}


def mean_return(environment, players, column="return", episodes=EPISODES):
    return evaluate(environment, players, episodes, seed=JUDGING_SEED)[column].mean()


def timed(environment, demos, **settings):
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The limit .* is not met")
        return imitate(environment, demos, **settings), time.process_time() - start


@cache
def demonstrated(task, demonstrations, seed):
    """The environment, its demonstrations, and the clone that is trained on them to convergence."""
    environment = TASKS[task]()
    demos = record(environment, environment.expert, demonstrations, seed=seed)
    return environment, demos, clone(environment, demos, seed=seed)


def scores(environment, expert, episodes=EPISODES, **policies):
    least, most = (mean_return(environment, each, episodes=episodes) for each in (None, expert))
    return {"random_return": least, "expert_return": most} | {
        name: (mean_return(environment, policy, episodes=episodes) - least) / (most - least)
        for name, policy in policies.items()
    }


def cooperative(task, demonstrations, method, seed):
    environment, demos, converged = demonstrated(task, demonstrations, seed)
    result, seconds = timed(environment, demos, method=method, rounds=ROUNDS[task], seed=seed)
    policies = {"start": result.start, "converged_clone": converged, "score": result.policy}
    return {"seconds": seconds} | scores(environment, environment.expert, **policies)


def competitive(task, method, seed):
    """The agent's return, with the method on one side and the converged clone on the other."""
    environment, demos, converged = demonstrated(task, 100, seed)
    side = {"side": ["agent_0"]} if method == "zero-sum" else {}
    result, seconds = timed(environment, demos, method=method, rounds=ROUNDS[task], seed=seed, **side)

    def match(agent, adversaries):
        players = dict.fromkeys(environment.action_spaces, adversaries) | {"agent_0": agent}
        return mean_return(environment, players, "return:agent_0")

    return {
        "seconds": seconds,
        "as_agent": match(result.policy, converged),
        "as_adversary": match(converged, result.policy),
        "clones": match(converged, converged),
        "experts": match(environment.expert, environment.expert),
    }


def floored(floor, seed):
    environment = SpeakerListener()

    def noisy(observations):
        actions = environment.expert(observations)
        moves = actions["listener_0"]
        return actions | {
            "listener_0": moves.where(torch.rand(len(moves)) > 0.62, torch.randint_like(moves, 5))
        }

    limits = {} if FLOORS[floor] is None else {"return": FLOORS[floor]}
    result, seconds = timed(environment, record(environment, noisy, 500, seed=seed), limits=limits, seed=seed)
    verdict = result.solution.constraints.get("return")
    return {
        "seconds": seconds,
        "demonstrated": evaluate(environment, noisy, 500, seed=seed)["return"].mean(),
        "return": mean_return(environment, result.policy),
        # 2,000 episodes leave an error of 0.3, which is too much to check a verdict by.
        "return_of_50000": mean_return(environment, result.policy, episodes=50_000),
    } | ({"met": verdict.met, "multiplier": verdict.multiplier} if verdict else {})


def fewer_collisions(seed):
    environment, demos, _ = demonstrated("spread", 400, seed)
    result, seconds = timed(environment, demos, limits={"cost:collisions": 0.5}, rounds=120, seed=seed)
    return {
        "seconds": seconds,
        "met": result.solution.feasible,
        "demonstrated": mean_return(environment, environment.expert, "cost:collisions"),
        "collisions": mean_return(environment, result.policy, "cost:collisions", 50_000),
    } | scores(environment, environment.expert, score=result.policy)


def swing_up(observation):
    cosine, sine, speed = observation
    if cosine > 0.85:
        return np.clip([-10 * np.arctan2(sine, cosine) - 2 * speed], -2, 2)
    missing_energy = 15 * (1 - cosine) - speed**2 / 2
    return [2 * np.sign((speed + 1e-3) * (missing_energy + 0.3))]


SCRIPT = SpeakerListener().expert


def speak_and_listen(observations):
    actions = SCRIPT({agent: torch.as_tensor(seen)[None] for agent, seen in observations.items()})
    return {agent: int(action) for agent, action in actions.items()}


OUTSIDE = {
    "Gymnasium Pendulum-v1": (lambda: gymnasium.make("Pendulum-v1"), swing_up, 25, {"rounds": 200}),
    "mpe2 speaker-listener": (
        simple_speaker_listener_v4.parallel_env,
        speak_and_listen,
        100,
        {"rounds": 60, "episodes": 64},
    ),
}


def outside(environment, seed):
    make, expert, demonstrations, settings = OUTSIDE[environment]
    result, seconds = timed(make, record(make, expert, demonstrations, seed=seed), seed=seed, **settings)
    return {"seconds": seconds} | scores(make, expert, start=result.start, score=result.policy)


def targets(cooperation, floors, seconds):
    medians = cooperation.query("task == 'speaker-listener'").groupby(["demonstrations", "method"])
    many, few = (medians[["start", "score"]].median().loc[count] for count in (100, 10))
    none, binding, slack, impossible = (floors[floors.floor == floor] for floor in FLOORS)
    return {
        "100 demonstrations: both methods score 0.90": (many.score >= 0.90).all(),
        "10 demonstrations: the better beats its start by 0.10": (few.score - few.start).max() >= 0.10,
        "the return ends within 1 of a floor of -12": abs(binding["return"].median() + 12) <= 1,
        "that floor is met, truly, with a positive multiplier": (
            binding.met.all() and (binding.return_of_50000 >= -12).all() and (binding.multiplier > 0).all()
        ),
        "with no floor it is within 2 of the demonstrations'": (
            (none["return"] - none.demonstrated).abs().median() <= 2
        ),
        "a slack floor is met with a multiplier of 0": slack.met.all() and (slack.multiplier == 0).all(),
        "an impossible floor is not met": not impossible.met.any(),
        f"no run takes over {MOST_SECONDS} s (the longest took {seconds:.0f})": seconds <= MOST_SECONDS,
    }


def main():
    quick = arguments(__doc__).quick
    runs, seeds = Runs("imitation", quick), range(1 if quick else 3)
    tables = {}

    def table(run, settings):
        rows = [runs.once(run, **setting) for setting in settings]
        tables[run] = runs.write(f"imitation_{run.__name__}", rows)

    def grid(**choices):
        return [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]

    table(floored, grid(floor=FLOORS, seed=seeds))
    table(
        cooperative,
        grid(task=["speaker-listener"], demonstrations=[100, 10], method=COOPERATIVE, seed=seeds)
        + grid(task=["spread"], demonstrations=[400], method=COOPERATIVE, seed=seeds),
    )
    table(fewer_collisions, grid(seed=seeds))
    methods = ["independent", *COOPERATIVE, "zero-sum"]
    table(competitive, grid(task=["keep-away", "predator-prey"], method=methods, seed=seeds))
    table(outside, grid(environment=OUTSIDE, seed=[0]))
    runs.close()
    finish(targets(tables[cooperative], tables[floored], pd.concat(tables.values()).seconds.max()))


if __name__ == "__main__":
    main()
