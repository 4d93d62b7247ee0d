import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest
import torch

import erl
from erl.envs.unity.player import find_executable
from erl.errors import EnvCrashed
from tests.cli.inline import inline
from tests.support import SMALL_FLAGS, cli, start, table, train, wait_for
from tests.unity.launcher import HERE, build
from tests.unity.playing import opened, play_genomes, player_log

QUICK = {"learner.gamma": 0, "test.episodes": 30}


def test_credit_stays_with_the_right_genome_in_an_awkward_scene():
    with opened("--awkward") as collector:
        networks, episodes = play_genomes(collector, 400)
        assert collector.env.slots >= 8 and collector.path.lost
    assert [episode.job for episode in episodes[:400]] == list(range(400))
    for episode in episodes:
        seen, action = episode.vector, episode.action
        np.testing.assert_array_equal(seen[1:, 2:4], action)
        np.testing.assert_allclose(episode.reward[:, 0], 1 - np.square(action - seen[:-1, :2]).mean(axis=1), atol=1e-5)
        assert (seen[:, 4] == seen[0, 4]).all() and (np.diff(seen[:, 5]) == 1).all()
        if episode.job is not None:
            np.testing.assert_allclose(
                action, networks[episode.job].actor(0)(torch.tensor(seen[:-1])).tanh().detach(), atol=1e-5
            )
            assert seen[0, 5] == 0 and len(episode) >= 4 and episode.terminated.sum() == (len(episode) % 2 == 0)


def test_groups_are_teams_and_opposing_teams_are_sides():
    with opened("--cast", "teams", "--awkward") as collector:
        assert collector.env.slots == 2 and collector.blueprint.sides == {"team0": (0, 1), "team1": (2, 3)}
        _, episodes = play_genomes(collector, 6)
    for episode in episodes[:6]:
        assert len(episode) == 6 and episode.acting.all() and episode.terminated[-1].all()
        np.testing.assert_allclose(episode.reward.sum(axis=1), 0, atol=1e-5)  # so the right groups were paired
        np.testing.assert_array_equal(episode.vector.reshape(7, 4, 6)[1:, :, 2:4].reshape(6, 8), episode.action)


@pytest.mark.parametrize("agents", [4, 12])
def test_a_job_starts_only_with_a_new_game_where_a_reset_does_not_restart_teams(agents):
    with opened("--cast", "dungeon", "--agents", agents) as collector:
        rounds = [play_genomes(collector, count)[1] for count in (1, 5, 2, 1)]
        assert collector.env.slots == agents // 4
    jobs = [episode for episodes in rounds for episode in episodes if episode.job is not None]
    assert len(jobs) == 9
    for episode in jobs:
        ages = episode.vector[0, 5::6]
        assert not ages.any() and episode.acting[0].all() and len(episode) in (7, 11, 15)
        assert sorted(episode.acting.sum(axis=0)) == [3, *[len(episode)] * 3]
    if agents == 4:  # the game that began as a round ended is the next round's first
        assert sum(map(len, rounds)) == 9


def test_a_game_that_never_ends_needs_a_scene_that_restarts():
    arguments = "--cast", "teams", "--endless", "--listens"
    with opened(*arguments) as collector:
        collector.env.arenas.scene.timeout = 1
        with pytest.raises(erl.ErlError, match=r"env_kwargs\.restarts=true"):
            play_genomes(collector, 1)
    with opened(*arguments, restarts=True) as collector:
        tick = collector.env.reset(0)
        assert (tick.first.tolist(), tick.row.vector[:, 5].tolist()) == ([True, True], [0, 0])


def test_behaviours_that_decide_and_finish_at_their_own_times_form_one_team():
    with opened("--cast", "two", "--awkward") as collector:
        assert [agent.name for agent in collector.env.spec.agents] == ["Other?team=0", "Reach?team=0"]
        _, episodes = play_genomes(collector, 12)
    present = [episode for episode in episodes[:12] if episode.acting.any(axis=0).all()]  # but for those that vanished
    assert len(present) >= 9
    for episode in present:
        for agent in range(2):
            rows = np.flatnonzero(episode.acting[:, agent])
            seen, action = episode.vector[rows, 6 * agent :][:, :6], episode.action[rows, 2 * agent :][:, :2]
            decided = np.diff(seen[:, 5], prepend=-1) == 1
            assert seen[0, 5] == 0 and (seen[:, 4] == seen[0, 4]).all()
            np.testing.assert_array_equal(action[1:][~decided[1:]], action[:-1][~decided[1:]])
            vanished = not episode.vector[rows[-1] + 1, 6 * agent :][
                :6
            ].any()  # and so was never paid for its last action
            expected = (1 - np.square(action - seen[:, :2]).mean(axis=1))[decided][: -1 if vanished else None].sum()
            assert episode.reward[:, agent].sum() == pytest.approx(expected, abs=1e-4)


def test_the_command_learns_with_two_workers_across_a_crash():
    player = build("--awkward", "--mishap", "crash", "--after", 300, "--once", Path("crashed").absolute())
    settings = [word for pair in QUICK.items() for word in ("--set", "{}={}".format(*pair))]
    result = cli(
        "run", "--env", f"unity:{player}", "--steps", "6k", "--workers", 2, "--out", "run", *SMALL_FLAGS, *settings
    )
    assert result.returncode == 0 and "Restarting" in result.stderr and "status 134" in result.stderr
    assert json.loads(Path("run/summary.json").read_text())["test_return"] > 5.5  # of about 6.5; random play gets 2.2
    assert int(table("run")[-1]["trial_steps"]) > 0
    assert max(float(row["env/Scene/Tick"] or 0) for row in table("run")) > 100
    logs = [Path(f"run/player-{worker}.log").read_text().split() for worker in range(2)]
    assert logs[0][5] != logs[1][5] and not any(psutil.pid_exists(int(log[3])) for log in logs)
    onnx.checker.check_model("run/policy.onnx")
    assert cli("play", "run", "--episodes", 1).returncode == 0


@pytest.mark.parametrize("arguments", ["--actions discrete --protocol 1.0.0", "--actions mixed --cast two"])
def test_masked_branches_are_learned(arguments):
    run = train(f"unity:{build(*arguments.split())}", steps=5000, set=QUICK, env_kwargs={"behavior": "Reach"})
    assert run.summary["test_return"] > 5.2


@pytest.mark.parametrize("share", [True, False])
def test_opposing_teams_meet_the_pool_and_get_a_model_for_each_policy(share):
    run = train(f"unity:{build('--cast', 'teams')}", steps=1000, self_play={"share": share})
    assert "rating" in run.summary and run.summary["games"]
    assert run.summary["sides"].keys() == {"team0", "team1"} and len(list(run.path.glob("*.onnx"))) == 2 - share


def test_settings_reach_the_player():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with opened(
        time_scale=7, parameters={"bonus": 100, "size": [1, 2]}, worker_id=port - 5005, args="--agents 3"
    ) as collector:
        assert collector.env.slots == 3 and play_genomes(collector, 1)[1][0].reward.min() > 90
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert [address.ip.removeprefix("::ffff:") for address in listening if address.port == port] == ["127.0.0.1"]
        with pytest.raises(erl.ErlError, match=f"port {port} is in use"):
            opened(port=port)
    for words in "graphics off", f"port {port}", "time scale 7.0", "size 1.0 2.0", "window 84 84", "leaving":
        assert words in player_log()


@pytest.mark.parametrize(("settings", "sizes"), [({"width": 640, "height": 360}, ["640 360"]), ({"time_scale": 1}, [])])
def test_the_window_can_be_set_and_stays_the_builds_own_for_watching(settings, sizes):
    with opened(**settings):
        assert re.findall("window (.*)", player_log()) == sizes


@pytest.mark.parametrize("exempt", ["no_proxy", "no_grpc_proxy"])
def test_the_player_does_not_dial_through_a_proxy(exempt, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # which never answers
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv(exempt, "intranet.invalid")
        with opened(timeout=10) as collector:
            assert collector.env.slots == 8
            player = psutil.Process(int(player_log().split()[3]))
            assert player.environ()[exempt].startswith("intranet.invalid,")


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        ("--cast two", {"behavior": "Raech"}, ["Other?team=0, Reach?team=0"]),
        ("", {"timescale": 2}, ["Did you mean time_scale?"]),
        ("--protocol 2.0.0", {}, ["protocol 2.0.0", "graphics off"]),
        ("--mishap crash --after 0", {}, ["status 134", "NullReferenceException"]),
        ("--mishap hang --after 5", {"timeout": 4}, ["4 seconds", "about to hang"]),
        ("--mishap flood --after 5", {"max_message_mb": 5}, ["limit of 5 MB", "about to flood"]),
    ],
)
def test_a_failure_is_explained_with_the_log_and_leaves_nothing_running(arguments, settings, words):
    with pytest.raises(erl.ErlError) as raised:
        opened(*arguments.split(), **settings)
    assert all(word in str(raised.value) for word in words) and not psutil.Process().children()


def test_a_player_that_keeps_crashing_is_given_up_and_the_model_is_still_written():
    with pytest.raises(EnvCrashed, match="about to crash"):
        train(f"unity:{build('--mishap', 'crash', '--after', 33)}", out="run", set={"rollout.retries": 1})
    onnx.checker.check_model("run/policy.onnx")


def test_a_killed_run_takes_its_player_with_it():
    process = start(
        "run", "--env", f"unity:{build('--mishap', 'hang', '--once', 'hung')}", "--out", "run", *SMALL_FLAGS
    )
    wait_for(Path("hung").exists)
    player = psutil.Process(int(Path("run/player-0.log").read_text().split()[3]))
    process.kill()
    process.communicate()
    wait_for(lambda: not player.is_running() or player.status() == psutil.STATUS_ZOMBIE, 30)


def test_the_editor_is_waited_for_and_stop_ends_the_run_cleanly():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    process = start("run", "--env", "unity:editor", "--set", f"env_kwargs.port={port}", "--out", "run", *SMALL_FLAGS)
    assert re.search("Press Play.*no_proxy", process.stderr.readline())
    subprocess.run(
        [sys.executable, HERE / "stand_in.py", "--mlagents-port", str(port), "--mishap", "stop", "--after", "150"],
        check=True,
    )
    out, _ = process.communicate(timeout=100)
    assert process.returncode == 0 and "Stopped" in out and Path("run/policy.onnx").exists()
    assert json.loads(Path("run/summary.json").read_text())["steps"] > 300


@pytest.mark.parametrize(
    ("platform", "given", "files"),
    [
        ("linux", "Game.x86_64", ["Game.x86"]),
        ("linux", "Build", ["Build/Game.x86_64", "Build/UnityPlayer.so"]),
        ("darwin", "Game.app", ["Game.app/Contents/MacOS/Game", "Game.app/Contents/MacOS/Another"]),
        ("darwin", "Game", ["Game.app/Contents/MacOS/Renamed"]),
        ("win32", "Game", ["Game.exe"]),
        ("win32", "Build", ["Build/World.exe", "Build/UnityCrashHandler64.exe"]),
    ],
)
def test_a_build_is_found_on_each_system(platform, given, files):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o755)
    assert find_executable(given, platform) == Path(files[0]).absolute()


def test_a_missing_or_unrunnable_file_is_explained():
    with pytest.raises(erl.ErlError, match="no Unity player at"):
        train("unity:Game")
    Path("Game.x86_64").write_text("not a program")
    with pytest.raises(erl.ErlError, match=r"chmod \+x"):
        train("unity:Game")
    Path("Game.x86_64").chmod(0o755)
    with pytest.raises(erl.ErlError, match="can't be started"):
        train("unity:Game")


def test_check_describes_the_player_and_its_sensors(monkeypatch):
    monkeypatch.setattr("erl.cli.checks.env._STEPS", 100)
    player = build("--cast", "teams", "--grid", "tags", "--package", "4.0.1")
    refused = inline("check", "--env", f"unity:{player}")
    assert refused.returncode == 2 and refused.stdout.startswith("erl ")
    advice = re.search(r'--set "(.*)"', refused.stderr)[1]
    result = inline("check", "--env", f"unity:{player}", "--set", advice)
    assert result.returncode == 0 and "Seed all randomness" not in result.stdout
    for fact in "without graphics, package 4.0.1, protocol 1.5.0", "GridSensor: 1x6x8 numbers", "team's next game":
        assert fact in result.stdout


@pytest.mark.parametrize(("config", "own"), [("dqn", {"epsilon": 0.3}), ("ppo", {"batch_steps": 256})])
def test_other_learners_train_a_scene_and_export_models_that_act_as_their_policies_do(config, own):
    learner = {"gamma": 0, "lr": 0.003} | own
    scene = f"unity:{build('--actions', 'discrete')}"
    run = erl.train(scene, config=config, steps=4000, learner=learner, test={"episodes": 30}, out="run")
    assert run.summary["test_return"] > 5.5  # of about 6.5; random play gets half
    seen = np.random.default_rng(0).uniform(-1, 1, (50, 6)).astype("f")
    masks = np.tile(np.float32([0, 1, 1, 1, 1]), (50, 1))
    model = onnxruntime.InferenceSession("run/policy.onnx")
    (exported,) = model.run(["discrete_actions"], {"obs_0": seen, "action_masks": masks})
    np.testing.assert_array_equal(exported, [run.policy.act(row, {"action_mask": masks[0]}) for row in seen])
