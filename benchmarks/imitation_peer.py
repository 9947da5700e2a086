"""The `imitation` package's GAIL, with the settings of its CartPole tutorial. It prints a line of JSON.

That package needs an older Gymnasium, so `benchmarks.imitation --peer PYTHON` runs this file in another
environment, with the arguments ENVIRONMENT DEMONSTRATIONS STEPS SEED.
"""

import json
import sys
import tempfile
import time

import numpy as np
import torch
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Transitions
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util.logger import configure
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy


def transitions(path):
    """The reward network reads neither the next observations nor the ends."""
    with np.load(path) as saved:
        seen, actions = saved["observations"], saved["actions"]
    return Transitions(seen, actions, np.array([{}] * len(seen)), seen, np.zeros(len(seen), bool))


def main(name, path, steps, seed):
    torch.set_num_threads(1)
    copies = make_vec_env(name, rng=np.random.default_rng(seed), n_envs=8)
    learner = PPO("MlpPolicy", copies, learning_rate=4e-4, gamma=0.95, n_epochs=5, seed=seed)
    reward = BasicRewardNet(copies.observation_space, copies.action_space, normalize_input_layer=RunningNorm)
    with tempfile.TemporaryDirectory() as logs:
        start = time.process_time()
        GAIL(
            demonstrations=transitions(path),
            demo_batch_size=1024,
            gen_replay_buffer_capacity=512,
            n_disc_updates_per_round=8,
            venv=copies,
            gen_algo=learner,
            reward_net=reward,
            allow_variable_horizon=True,
            custom_logger=configure(logs, format_strs=[]),
        ).train(steps)
        seconds = time.process_time() - start
    mean, _ = evaluate_policy(learner, copies, 200, deterministic=False)
    print(json.dumps({"return": float(mean), "seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
