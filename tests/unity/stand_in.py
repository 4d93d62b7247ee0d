"""A stand-in for a Unity player: its own process, speaking the ML-Agents protocol. It is strict where Unity is.

Each agent sees [goal x, goal y, its last action's two numbers, its episode's name, its step]. It earns up to 1 a
step for answering with the goal: as two continuous values, or as the signs in two branches, of which one option is
always forbidden.
"""

import argparse
import os
import random
import struct
import sys
import time
import uuid

import grpc
from sensors import camera, grid
from wire import floats, message, parse, varints

ENGINE, PARAMETERS, STATS = (
    uuid.UUID(name).bytes_le
    for name in (
        "e951342c-4f7e-11ea-b238-784f4387d1f7",
        "534c891e-810f-11ea-a9d0-822485860400",
        "a1d8f7b7-cec8-50f9-b78b-d3e165a78520",
    )
)


def read_options():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name, default in {
        "--mlagents-port": 5004, "-logFile": os.devnull, "--agents": 8, "--actions": "continuous", "--camera": "",
        "--protocol": "1.5.0", "--package": "2.3.0", "--cast": "one", "--sensors": 0, "--grid": "",
        "--mishap": "", "--after": 100, "--once": "",
    }.items():  # fmt: skip
        parser.add_argument(name, default=default, type=type(default))
    for name in "-nographics", "-batchmode", "--awkward", "--repeat", "--listens", "--no-display", "--endless":
        parser.add_argument(name, action="store_true")
    return parser.parse_args()


class Agent:
    def __init__(self, scene, index, behavior, group):
        self.scene, self.behavior, self.group, self.id = scene, behavior, group, scene.new_id()
        self.arena, self.period = index // 4, 1 + index % 3 * scene.options.awkward
        self.mortal = scene.options.cast == "dungeon" and index % 4 == 3
        self.disabled = False
        self.begin()

    def begin(self):
        rng = self.scene.rng
        self.name, self.t, self.last, self.reward, self.shared = rng.random(), 0, [0.0, 0.0], 0.0, 0.0
        self.length = 6 if self.group or "Red" in self.behavior else rng.randint(4, 9)
        if self.scene.options.cast == "dungeon":  # games differ in length, and one member falls early in each
            self.length = 3 if self.mortal else 7 + 4 * self.arena
        if self.scene.options.endless:
            self.length = sys.maxsize
        self.goal = [rng.uniform(-1, 1) for _ in range(2)]

    def act(self, continuous, discrete):
        kind, scores = self.scene.options.actions, []
        if len(continuous) != 2 * (kind != "discrete") or len(discrete) != 2 * (kind != "continuous"):
            raise IndexError(f"an action of the wrong size: {continuous} {discrete}")
        if continuous:
            scores += [1 - (value - goal) ** 2 for value, goal in zip(continuous, self.goal, strict=True)]
        if discrete:
            if discrete[0] == 0 and self.scene.trains(self):
                raise ValueError("a forbidden action")
            scores += [discrete[0] == 1 + (self.goal[0] > 0), discrete[1] == (self.goal[1] > 0)]
        score = sum(scores) / len(scores) + self.scene.bonus
        self.last, self.t, self.reward = list(continuous or discrete), self.t + 1, self.reward + score
        self.goal = [self.scene.rng.uniform(-1, 1) for _ in range(2)]
        for other in self.scene.agents if self.group else ():
            if other.arena == self.arena and other.behavior != self.behavior:
                other.shared -= score / 2

    def record(self, done):
        options = self.scene.options
        sensors = [[*self.goal, *self.last, self.name, self.t]] + [[0.5] * options.sensors] * bool(options.sensors)
        fields = [
            (7, self.reward),
            (8, done),
            (9, done and self.length % 2 == 1),
            (10, self.id),
            (14, self.group),
            (15, self.shared),
        ]
        fields += [(13, camera(options, self.t))] if options.camera else []
        fields += [(13, grid(options))] if options.grid else []
        fields += [(13, message((1, [len(seen)]), (4, message((1, floats(seen)))))) for seen in sensors]
        fields += [(11, [1, 0, 0, 0, 0])] * (options.actions != "continuous" and not done)
        self.reward = self.shared = 0.0
        return self.behavior, message(*fields)


class Scene:
    def __init__(self, options, seed, log):
        self.options, self.rng, self.log, self.ids, self.tick, self.bonus = options, random.Random(seed), log, 0, 0, 0.0
        casts = {
            "one": lambda i: ("Reach?team=0", 0),
            "two": lambda i: ("Reach?team=0" if i % 2 else "Other?team=0", 0),
            "teams": lambda i: (f"Red?team={i // 2 % 2}", 1 + i // 2),
            "dungeon": lambda i: ("Party?team=0", 1 + i // 4),
        }
        self.agents = [Agent(self, i, *casts[options.cast](i)) for i in range(options.agents)]
        self.announced, self.asked = set(), {}

    def new_id(self):
        self.ids += 1
        return self.ids

    def trains(self, agent):
        return agent.behavior in self.answered

    def take(self, reply):
        """Apply an RLInput."""
        self.read_side_channel(b"".join(reply[5]))
        if reply[4] == [1]:
            self.asked = {}
            for agent in self.agents:  # a group's game is its controller's, which needn't listen for a reset
                if self.options.listens or not agent.group:
                    agent.begin()
        self.answered = {parse(entry)[1][0].decode(): parse(b"".join(parse(entry)[2]))[1] for entry in reply[1]}
        legacy, kind = self.options.protocol < "1.3", self.options.actions
        for behavior, agents in self.asked.items():
            zeros = message(
                (6, floats([0, 0] * (kind != "discrete"))), (7, [0, 0] * (kind != "continuous")), (1, floats([0, 0]))
            )
            for agent, action in zip(
                agents, map(parse, self.answered.get(behavior, [zeros] * len(agents))), strict=True
            ):
                data = b"".join(action[1 if legacy else 6])
                values, picks = struct.unpack(f"<{len(data) // 4}f", data), varints(b"".join(action[7]))
                agent.act(
                    *(((), [int(v) for v in values]) if kind == "discrete" else (values, []))
                    if legacy
                    else (values, picks)
                )

    def read_side_channel(self, frames):
        while frames:
            channel, size = struct.unpack_from("<16si", frames)
            payload, frames = frames[20 : 20 + size], frames[20 + size :]
            if channel == ENGINE and payload[0] == 2:
                self.log("time scale", *struct.unpack("<f", payload[4:]))
            elif channel == ENGINE and payload[0] == 0:
                self.log("window", *struct.unpack("<ii", payload[4:]))
            elif channel == PARAMETERS:
                name, rest = payload[4 : 4 + payload[0]].decode(), payload[4 + payload[0] :]
                values = struct.unpack("<f", rest[4:]) if rest[0] == 0 else struct.unpack("<ff", rest[12:])
                self.log("parameter", name, *values)
                self.bonus = values[0] if name == "bonus" else self.bonus

    def give(self):
        """The next UnityOutput."""
        self.tick, self.asked, rng, awkward, lists = self.tick + 1, {}, self.rng, self.options.awkward, {}
        order = rng.sample(self.agents, len(self.agents)) if awkward else self.agents
        for agent in [] if awkward and rng.random() < 0.1 else order:
            if agent.disabled:
                continue
            records, whim = [], rng.random() if awkward and not agent.group else 1
            if whim < 0.002:  # gone without a word, and a new one in its place
                agent.id = self.new_id()
                agent.begin()
            if agent.t >= agent.length:
                records.append(agent.record(done=True))
                agent.begin()
                agent.id = self.new_id() if whim < 0.3 else agent.id
                self.revive(agent.group)
                agent.disabled = agent.mortal
            if not agent.disabled and (self.tick % agent.period == 0 or agent.group):
                records.append(agent.record(done=False))
                self.asked.setdefault(agent.behavior, []).append(agent)
            for behavior, record in records:
                lists.setdefault(behavior, []).append((1, record))
        entries = [(2, message((1, behavior), (2, message(*records)))) for behavior, records in lists.items()]
        stat = struct.pack("<i", 10) + b"Scene/Tick" + struct.pack("<fi", self.tick, 1)
        frames = bytes(16) + struct.pack("<i", 3) + b"???" + STATS + struct.pack("<i", len(stat)) + stat
        brains = [(5, self.brain(behavior)) for behavior in lists.keys() - self.announced]
        self.announced |= lists.keys()
        return message((1, message(*entries, (3, frames))), *[(2, message(*brains))] * bool(brains))

    def revive(self, group):
        """An agent that is enabled again has a new id."""
        for agent in self.agents:
            if agent.disabled and agent.group == group:
                agent.disabled, agent.id = False, self.new_id()

    def brain(self, behavior):
        kind = self.options.actions
        if self.options.protocol < "1.3":
            return message(
                (7, behavior), (8, True), (3, [2] if kind == "continuous" else [3, 2]), (6, kind == "continuous")
            )
        branches = [3, 2] * (kind != "continuous")
        return message(
            (7, behavior), (8, True), (9, message((1, 2 * (kind != "discrete")), (2, len(branches)), (3, branches)))
        )


def play(options, log):
    if options.no_display and not options.nographics:
        log("Unable to open a display")
        sys.exit(1)
    channel = grpc.insecure_channel(f"localhost:{options.mlagents_port}")  # through any proxy, as Unity's is
    call = channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")

    def exchange(output=b"", status=200):
        reply = parse(call(message((1, message((1, status))), *[(2, output)] * bool(output))))
        if status != 200 or parse(reply[1][0])[1] != [200]:
            log("leaving")
            sys.exit(0)
        return parse(reply[3][0])

    capabilities = message(*((k, True) for k in range(1, 8)))
    hello = parse(
        exchange(
            message((2, message((1, "stand-in"), (2, options.protocol), (7, options.package), (8, capabilities))))
        )[2][0]
    )
    assert hello[2][0].startswith(b"1.") and parse(hello[4][0])[1] == [1] and hello[5][0] >= 1
    scene, reply = Scene(options, sum(hello[1]), log), exchange()
    while True:
        scene.take(parse(reply[1][0]))  # which fails, as Unity does, if RLInput is missing
        if scene.tick == options.after and options.mishap and not os.path.exists(options.once):
            open(options.once or os.devnull, "w").close()
            log(f"NullReferenceException: about to {options.mishap}")
            mishaps = {
                "crash": lambda: os._exit(134),
                "hang": lambda: time.sleep(1000),
                "stop": lambda: exchange(status=400),
                "flood": lambda: exchange(message((1, message((3, bytes(6_000_000)))))),
            }
            reply = mishaps[options.mishap]()
            continue
        reply = exchange(scene.give())
        if options.repeat:  # for the benchmark: one message over and over, with no work on this side
            same = message((1, message((1, 200))), (2, scene.give()))
            while len(call(same)) > 5:
                pass
            return


if __name__ == "__main__":
    chosen = read_options()
    with open(chosen.logFile, "w", buffering=1) as log_file:
        print(
            "graphics",
            "off" if chosen.nographics else "on",
            "pid",
            os.getpid(),
            "port",
            chosen.mlagents_port,
            file=log_file,
        )
        try:
            play(chosen, lambda *words: print(*words, file=log_file))
        except grpc.RpcError as error:
            print("lost the trainer:", error.code(), file=log_file)
            sys.exit(1)
