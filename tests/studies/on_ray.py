"""Start a two-node Ray cluster, run a study and a run on it, and kill a node during each. Also reserve a GPU.

Ray probes outside addresses, so this may only run in a network namespace that has nothing but loopback.
"""

import json
import os
import socket
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from ray.cluster_utils import Cluster

import erl
from erl.workers.ray_pool import RayPool

assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
settings, env_file = json.loads(sys.argv[1]), Path("code/env.py")
code = {file: file.read_text() for file in (env_file, Path("code/parts.py"))}
small = {"num_cpus": 1, "object_store_memory": 100_000_000}
cluster = Cluster(initialize_head=True, head_node_args=small | {"include_dashboard": False})
nodes = [cluster.add_node(**small)]
cluster.wait_for_nodes()


def kill_a_node_once_both_work(*_):
    for file in code:
        file.unlink(missing_ok=True)  # nodes must do with the copies that they were sent
    if nodes and len(list(Path("nodes").glob("*"))) == 2:
        cluster.remove_node(nodes.pop(), allow_graceful=False)


class Probe:
    progress = 0

    def __init__(self, worker):
        pass

    def gpus(self):
        return os.environ.get("CUDA_VISIBLE_DEVICES")


def reserved(device):
    """How many calls go at once, and the GPUs that Ray gives one."""
    with closing(RayPool(Probe, cluster.address, None, {}, device=device)) as pool:
        return pool.size, pool.submit("gpus").result()


try:
    with pytest.raises(erl.ErlError, match="has no GPU"):
        reserved("cuda")
    options = {"ray": cluster.address, "set": settings, "callback": kill_a_node_once_both_work}
    erl.ablate(
        f"{env_file}:Marked", pop_sizes=[0, 3], num_seeds=2, steps=3000, out="study", checkpoint_seconds=0.1, **options
    )
    assert not nodes

    for mark in Path("nodes").glob("*"):
        mark.unlink()
    nodes.append(cluster.add_node(num_gpus=1, **small))  # Ray takes a node's word for it
    cluster.wait_for_nodes()
    assert reserved("auto") == (1, "0")
    for file, source in code.items():
        file.write_text(source)
    erl.train(f"{env_file}:Marked", steps=3000, pop_size=3, seed=1, out="run", **options)
    assert not nodes
finally:
    cluster.shutdown()
