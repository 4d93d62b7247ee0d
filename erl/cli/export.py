"""Write a trained policy as ONNX, with normalisation and action scaling inside."""

import argparse
from pathlib import Path

from erl.cli.arguments import add_trust
from erl.cli.play import add_behavior, behavior_of
from erl.errors import ErlError, require
from erl.system.paths import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or a policy file")
    add_behavior(parser)
    add_trust(parser)
    parser.add_argument("--out", metavar="FILE", help="default: policy.onnx beside the policy")
    parser.add_argument(
        "--unity", action="store_true", help="use Unity's tensors, as a policy trained in Unity always does"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is not this policy's")


def execute(options: argparse.Namespace) -> None:
    from erl.envs.wrappers.configured import described
    from erl.policy.onnx_model import NAME, export_onnx
    from erl.runs.result import open_policy

    run = user_path(options.run, "RUN")
    behavior = behavior_of(options)
    policy, _ = open_policy(run, options.trust, behavior)
    if behavior and options.out is None:
        raise ErlError("an elite's model would be taken for the champion's. Name it with --out FILE.onnx")
    if options.out is not None:
        out = user_path(options.out, "--out")
    else:
        out = run if run.is_dir() else run.with_suffix(".onnx")
    if out.is_dir():
        out = out / NAME
    if out.suffix != ".onnx":
        raise ErlError(f"--out {out} should be a folder, or end in .onnx")
    if not out.absolute().parent.is_dir():
        raise ErlError(f"there is no folder {out.parent} for the model. Create it, or choose another --out.")
    existing = set(out.parent.glob("*.onnx"))
    if out in existing and not options.overwrite:
        _check_replaceable(out, run if run.is_dir() else run.parent)
    for file, agents in export_onnx(policy, out, options.unity).items():
        replaced = ", in place of the file that was there" if file in existing else ""
        whose = f" for {', '.join(agents)}" if len(policy.agents) > 1 else ""
        print(f"Wrote {file}{whose}{replaced}")
    if policy.is_stochastic:
        print("This policy scores more when it draws its actions. The model takes the likeliest ones.")
    if policy.wrappers:
        print("These wrappers are not in the model. The game must repeat them, the first nearest to itself:")
        print("\n".join(f"  {described(entry)}" for entry in policy.wrappers))


def _check_replaceable(file: Path, run: Path) -> None:
    """An export may replace an earlier export, unless that is another run's own."""
    from erl.runs.files.folder import read_summary

    fix = "Choose another --out, or replace it with --overwrite."
    if read_summary(file.parent) and not file.parent.samefile(run):
        raise ErlError(f"{file} belongs to another run. {fix}")
    if file.stat().st_size and not _is_an_export(file):
        raise ErlError(f"{file} exists, and is not a model that erl exported. {fix}")


def _is_an_export(file: Path) -> bool:
    onnx = require("onnx", "onnx")
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(file, load_external_data=False)
    except DecodeError:
        return False
    return any(tensor.name == "obs_0" for tensor in model.graph.input)
