import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lagopt_imitate import Demonstrations, Policy, clone, evaluate, record

from .toys import Aim, Cues, Relay

STORED = Path(__file__).parent / "stored"
STEPS = {
    "observations": np.zeros((5, 1)),
    "actions": np.zeros((5, 1)),
    "lengths": [2, 3],
    "terminated": False,
}


def test_demonstrations_come_back_whole_under_the_name_given(tmp_path):
    demonstrations = record(Relay, None, 3)
    demonstrations.save(tmp_path / "shown.data")
    np.testing.assert_equal(vars(Demonstrations.load(tmp_path / "shown.data")), vars(demonstrations))


def test_a_plain_numpy_archive_is_demonstrations(tmp_path):
    np.savez(tmp_path / "shown.npz", rewards=np.ones(5), **STEPS | {"actions": np.ones((5, 1))})
    assert clone(Aim, tmp_path / "shown.npz", steps=50).act([0.0], greedy=True) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((7, 1))}, "7 rows, but lengths adds up to 5. Leave out"),
        ({"observations": np.zeros((5, 3))}, r"observations of 'agent' have shape \(3,\).*shape \(1,\)"),
        ({"observations": np.full((5, 1), np.nan)}, "hold nan"),
        ({"actions": np.full((5, 1), 2.5)}, r"hold 2.5.*from \[-2.0\] to \[2.0\]"),
        ({"actions": ["up"] * 5}, "must be numbers"),
        ({"actions": np.array([{}] * 5)}, "plain arrays"),
        ({"observations": np.zeros((2, 3, 1))}, "Join the episodes"),
        ({"acting": [1, 1, 1, 1, 0]}, "no agent acts"),
        ({"lengths": [5, 0]}, "1 or more"),
        ({"terminated": [False] * 5}, "for each episode: 2 in all"),
        ({"terminated": None}, "must hold observations, actions, lengths and terminated"),
        ({"observations/other": np.zeros((5, 1))}, r"have the keys \['agent', 'other'\]"),
        ({"format": 3}, "Upgrade"),
    ],
)
def test_demonstrations_that_do_not_fit_are_named(tmp_path, changes, message):
    np.savez(
        tmp_path / "shown.npz", **{key: each for key, each in (STEPS | changes).items() if each is not None}
    )
    with pytest.raises(ValueError, match=message):
        clone(Aim, tmp_path / "shown.npz")


def test_tensors_are_taken_and_lists_of_episodes_are_explained():
    assert len(Demonstrations(**STEPS | {"actions": torch.zeros(5, 1, requires_grad=True)})) == 2
    with pytest.raises(ValueError, match="Join the episodes"):
        Demonstrations(**STEPS | {"actions": [np.zeros((2, 1)), np.zeros((3, 1))]})


def test_other_agents_and_fractional_choices_are_named():
    with pytest.raises(ValueError, match=r"are of \['agent'\], but the environment's agents are \['left'"):
        clone(Cues(), Demonstrations(**STEPS))
    with pytest.raises(ValueError, match=r"hold 0\.5, but each must be one whole number from 0 to 1"):
        clone(Cues(["agent"]), Demonstrations([0, 1], [0.5, 1], [2], False))


@pytest.mark.parametrize("environment", [Aim, Relay, Cues(["a.b", "c/d"])])
def test_a_loaded_policy_plays_the_same(tmp_path, environment):
    policy = clone(environment, record(environment, None, 5), steps=5)
    policy.save(tmp_path / "policy.safetensors")
    loaded = Policy.load(tmp_path / "policy.safetensors")
    assert evaluate(environment, loaded, 5).equals(evaluate(environment, policy, 5))


def test_a_policy_names_what_does_not_fit_it():
    policy = clone(Aim, record(Aim, None, 2), steps=1)
    with pytest.raises(ValueError, match=r"have shape \(2,\)"):
        policy.act([0.0, 0.0])
    with pytest.raises(ValueError, match="observations of 'agent' is one whole number"):
        evaluate(Cues(["agent"]), policy, 1)


@pytest.mark.parametrize(
    ("name", "load", "spoil", "message"),
    [
        ("format_1.safetensors", Policy.load, lambda data: data[:-9], "cut short"),
        ("format_1.safetensors", Policy.load, lambda data: data[:-1] + b"\x01", "checksum"),
        (
            "format_1.safetensors",
            Policy.load,
            lambda data: data.replace(b'policy":"1"', b'policy":"3"'),
            "Upgrade",
        ),
        ("format_1.npz", Demonstrations.load, lambda data: data[:-9], "not a whole"),
        ("format_1.npz", Demonstrations.load, lambda data: data[:70] + bytes(20) + data[90:], "not a whole"),
    ],
)
def test_a_spoilt_imitation_file_is_refused(tmp_path, name, load, spoil, message):
    (tmp_path / name).write_bytes(spoil((STORED / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / name)


def test_format_1_of_policies_and_demonstrations_opens_for_good():
    """The demonstrations hold the stored policy's likeliest actions."""
    policy, demonstrations = (
        Policy.load(STORED / "format_1.safetensors"),
        Demonstrations.load(STORED / "format_1.npz"),
    )
    assert (demonstrations.lengths.tolist(), demonstrations.terminated["mover"].tolist()) == (
        [5, 7],
        [True, False],
    )
    assert demonstrations.acting["mover"].sum() == 11
    torch.testing.assert_close(policy.act(demonstrations.observations, greedy=True), demonstrations.actions)


def test_a_stored_policy_acts_without_the_extra():
    script = (
        "import sys; sys.modules['gymnasium'] = sys.modules['pettingzoo'] = None\n"
        "from lagopt_imitate import Policy, evaluate\n"
        f"print(list(Policy.load({str(STORED / 'format_1.safetensors')!r}).act({{'chooser': 0}})))\n"
        "evaluate(None, None, 1)"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout == "['chooser']\n"
    assert 'pip install ".[imitate]"' in ran.stderr.splitlines()[-1]
