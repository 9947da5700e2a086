"""Multi-agent GAIL beside converged cloning: on the particle tasks, under limits, and in Gymnasium.

A score runs from 0 for random play to 1 for the expert. Settings were chosen on seeds from 100 up.
"""

import json
import subprocess
import tempfile
import time
import warnings
from contextlib import ExitStack
from functools import partial, update_wrapper
from itertools import product
from pathlib import Path
from unittest.mock import patch

import gymnasium
import numpy as np

from lagopt_imitate import evaluate, imitate, record
from lagopt_imitate.particles import KeepAway, PredatorPrey, SpeakerListener, Spread

from .common import finish
from .imitation_experts import balance, clumsy_listener, swing_up, trained_expert
from .runs import Runs, arguments

TASKS = {
    "speaker-listener": SpeakerListener,
    "spread": Spread,
    "keep-away": KeepAway,
    "predator-prey": PredatorPrey,
}
GYMNASIUM = {"CartPole-v1": balance, "Pendulum-v1": swing_up}
FLOORS = {"none": None, "binding": -12, "slack": -25, "impossible": -4}
EPISODES, JUDGING_SEED, MOST_SECONDS = 5_000, 1_000, 300
VERDICT_EPISODES = 50_000  # Fewer leave too large an error to check a verdict by.
COMPETITIVE_ROUNDS, GYMNASIUM_ROUNDS, STEPS_PER_ROUND = 60, 100, 4_000

# What each ablation replaces in `lagopt_imitate`.
ABLATIONS = {
    "the linear model": {"_training.fit_dynamics": lambda *_: None},
    "the replay": {"_gail.discriminator._Replay.forward": lambda _, rows: rows},
    "the discriminators' dropout": {"_gail.discriminator._DROPOUT": 0},
    "the cloning term": {"_gail.objective._CLONING_WEIGHT": 0},
    "a converged start": {"_cloning._STEPS": 300},
    "shared weights": {"_environments.Spaces.kinds": property(lambda self: tuple(zip(self.agents)))},
}


def mean(environment, players, column="return", episodes=EPISODES):
    return evaluate(environment, players, episodes, seed=JUDGING_SEED)[column].mean()


def timed(environment, demos, **settings):
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The limit .* is not met")
        result = imitate(environment, demos, progress=False, **settings)
    return result, {
        "seconds": time.process_time() - start,
        "returns_clone": result.policy is not result.trained,
    }


def scores(environment, expert, result):
    """The default start is the converged clone."""
    least, most = mean(environment, None), mean(environment, expert)
    policies = {"clone": result.start, "trained": result.trained, "score": result.policy}
    found = {name: (mean(environment, each) - least) / (most - least) for name, each in policies.items()}
    return {"random_return": least, "expert_return": most} | found


def cooperative(task, expert, demonstrations, seed):
    environment = TASKS[task]()
    player = environment.expert if expert == "scripted" else trained_expert(task)
    result, facts = timed(environment, record(environment, player, demonstrations, seed=seed), seed=seed)
    return facts | scores(environment, player, result)


def ablation(without, seed):
    with ExitStack() as stack:
        for name, value in ABLATIONS[without].items():
            stack.enter_context(patch(f"lagopt_imitate.{name}", value))
        return cooperative("spread", "scripted", 100, seed)


def competitive(task, method, seed):
    """The agent's return, with the method on one side and the converged clone on the other."""
    environment = TASKS[task]()
    demos = record(environment, environment.expert, 100, seed=seed)
    side = {"side": ["agent_0"]} if method == "zero-sum" else {}
    result, facts = timed(environment, demos, method=method, rounds=COMPETITIVE_ROUNDS, seed=seed, **side)

    def match(agent, adversaries):
        players = dict.fromkeys(environment.action_spaces, adversaries) | {"agent_0": agent}
        return mean(environment, players, "return:agent_0")

    return facts | {
        "as_agent": match(result.trained, result.start),
        "as_adversary": match(result.start, result.trained),
        "clones": match(result.start, result.start),
        "expert_as_agent": match(environment.expert, result.start),
        "expert_as_adversary": match(result.start, environment.expert),
    }


def floored(floor, seed):
    environment, limits = SpeakerListener(), {} if FLOORS[floor] is None else {"return": FLOORS[floor]}
    demos = record(environment, clumsy_listener, 500, seed=seed)
    result, facts = timed(environment, demos, limits=limits, seed=seed)
    verdict = result.solution.constraints.get("return")
    facts["demonstrated"] = evaluate(environment, clumsy_listener, 500, seed=seed)["return"].mean()
    facts["return"] = mean(environment, result.policy, episodes=VERDICT_EPISODES)
    return facts | ({"met": verdict.met, "multiplier": verdict.multiplier} if verdict else {})


def fewer_collisions(seed):
    environment = Spread()
    collisions = partial(mean, environment, column="cost:collisions", episodes=VERDICT_EPISODES)
    ceiling, demos = (
        collisions(environment.expert) / 2,
        record(environment, environment.expert, 400, seed=seed),
    )
    result, facts = timed(environment, demos, limits={"cost:collisions": ceiling}, seed=seed)
    facts |= {"ceiling": ceiling, "met": result.solution.feasible, "collisions": collisions(result.policy)}
    return facts | scores(environment, environment.expert, result)


def outside(environment, seed):
    make, expert = partial(gymnasium.make, environment), GYMNASIUM[environment]
    demos = record(make, expert, 10, seed=seed)
    result, facts = timed(make, demos, rounds=GYMNASIUM_ROUNDS, seed=seed)
    players = {"expert": expert, "clone": result.start, "trained": result.trained, "return": result.policy}
    return facts | {name: mean(make, each, episodes=200) for name, each in players.items()}


def peer(python, environment, seed):
    """From the same demonstrations, and as many steps of training. It starts from random weights."""
    demos = record(partial(gymnasium.make, environment), GYMNASIUM[environment], 10, seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "demonstrations.npz")
        np.savez(path, observations=demos.observations["agent"], actions=demos.actions["agent"])
        script, steps = Path(__file__).with_name("imitation_peer.py"), GYMNASIUM_ROUNDS * STEPS_PER_ROUND
        # Without -P, this file would hide the package of its name.
        command = [python, "-P", script, environment, path, str(steps), str(seed)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(printed.splitlines()[-1])


def cooperative_targets(table, slack):
    medians = table.groupby(["expert", "task", "demonstrations"])[["clone", "score"]].median()
    gains, targets = medians.score - medians.clone, {}
    for (expert, task), each in gains.groupby(["expert", "task"]):
        targets[f"{task}, {expert}: never 0.02 under cloning"] = each.min() >= -0.02 - slack
        targets[f"{task}, {expert}: 0.15 above cloning at some size"] = (
            each.drop(400, level="demonstrations", errors="ignore").max() >= 0.15 - slack
        )
    for score in medians.query("expert == 'scripted' and demonstrations == 400").score:
        targets["spread scores 0.75 with 400 demonstrations"] = score >= 0.75 - slack
    return targets


def floor_targets(table, slack):
    """A verdict has no slack: it must be right for every seed."""
    _, binding, loose, impossible = (table[table.floor == floor] for floor in FLOORS)
    return {
        "a floor of -12 is met, truly": binding.met.all() and (binding["return"] >= -12).all(),
        "the return ends within 1 of it": binding["return"].median() <= -11 + 10 * slack,
        "a slack floor is met with a multiplier of 0": loose.met.all() and (loose.multiplier == 0).all(),
        "an impossible floor is not met": not impossible.met.any(),
    }


def ceiling_targets(table, slack):
    return {
        "half the expert's collisions is met, truly": (table.met & (table.collisions <= table.ceiling)).all(),
        "spread keeps a score of 0.4 under that ceiling": table.score.median() >= 0.4 - slack,
    }


def grid(**choices):
    return [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]


def parts(quick, python):
    """Each part's settings. `--quick` keeps those in which a regression shows first."""
    seeds, experts = range(1 if quick else 3), ["scripted", "trained"]
    if quick:
        return {
            cooperative: grid(task=["speaker-listener"], expert=experts[:1], demonstrations=[10], seed=seeds)
            + grid(task=["spread"], expert=experts[:1], demonstrations=[100], seed=seeds),
            floored: grid(floor=FLOORS, seed=seeds),
            fewer_collisions: grid(seed=seeds),
        }
    sizes = partial(grid, task=["speaker-listener", "spread"], demonstrations=[10, 25, 100], seed=seeds)
    methods = ["independent", "centralised", "decentralised", "zero-sum"]
    return {
        cooperative: grid(expert=experts[:1], task=["spread"], demonstrations=[400], seed=seeds)
        + sizes(expert=experts[:1])
        + sizes(expert=experts[1:]),
        floored: grid(floor=["binding"], seed=seeds) + grid(floor=["none", "slack", "impossible"], seed=[0]),
        fewer_collisions: grid(seed=seeds),
        competitive: grid(task=["keep-away", "predator-prey"], method=methods, seed=seeds),
        outside: grid(environment=GYMNASIUM, seed=seeds),
        update_wrapper(partial(peer, python), peer): grid(
            environment=GYMNASIUM, seed=seeds if python else []
        ),
        ablation: grid(without=ABLATIONS, seed=[0]),
    }


def main():
    names = [run.__name__ for run in parts(False, None)]
    options, targets = arguments(__doc__, parts=names, peer="the imitation package"), {}
    # The targets are for the median of three seeds. One seed's score strays from it by about this much.
    slack = 0.07 if options.quick else 0
    checks = {cooperative: cooperative_targets, floored: floor_targets, fewer_collisions: ceiling_targets}
    for run, settings in parts(options.quick, options.peer).items():
        if not settings or options.only not in (None, run.__name__):
            continue
        name = f"imitation_{run.__name__}"
        runs = Runs(name, options.quick)
        table = runs.write(name, [runs.once(run, **setting) for setting in settings])
        runs.close()
        targets |= checks[run](table, slack) if run in checks else {}
        if run.__name__ != "peer":
            longest = table.seconds.max()
            targets[f"{run.__name__}: at most {MOST_SECONDS} s a run ({longest:.0f})"] = (
                longest <= MOST_SECONDS
            )
    finish(targets)


if __name__ == "__main__":
    main()
