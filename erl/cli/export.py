"""Write a trained policy as ONNX, a C header or a NumPy file, with normalisation and action scaling inside."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from erl.cli.arguments import add_trust
from erl.cli.play import add_behavior, behavior_of
from erl.errors import ErlError, require
from erl.system.paths import user_path

if TYPE_CHECKING:
    from erl.policy.policy import Policy

_SUFFIXES = {"onnx": ".onnx", "c": ".h", "numpy": ".py"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or a policy file")
    add_behavior(parser)
    add_trust(parser)
    parser.add_argument("--format", choices=_SUFFIXES, help="default: by the end of --out, or else onnx")
    parser.add_argument("--out", metavar="FILE", help="default: policy.onnx, policy.h or policy.py beside the policy")
    parser.add_argument(
        "--unity", action="store_true", help="use Unity's tensors, as a policy trained in Unity always does"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is not this policy's")


def execute(options: argparse.Namespace) -> None:
    from erl.envs.wrappers.configured import described
    from erl.runs.result import open_policy

    run = user_path(options.run, "RUN")
    behavior = behavior_of(options)
    policy, _ = open_policy(run, options.trust, behavior)
    given = None if options.out is None else user_path(options.out, "--out")
    kind = options.format or next((kind for kind, end in _SUFFIXES.items() if given and given.suffix == end), "onnx")
    suffix = _SUFFIXES[kind]
    if behavior and given is None:
        raise ErlError(f"an elite's model would be taken for the champion's. Name it with --out FILE{suffix}")
    if options.unity and kind != "onnx":
        raise ErlError("--unity is for ONNX models. Drop it, or use --format onnx.")
    out = given or (run if run.is_dir() else run.with_suffix(suffix))
    if out.is_dir():
        out = out / f"policy{suffix}"
    if out.suffix != suffix:
        raise ErlError(f"--out {out} should be a folder, or end in {suffix}")
    if not out.absolute().parent.is_dir():
        raise ErlError(f"there is no folder {out.parent} for the model. Create it, or choose another --out.")
    existing = set(out.parent.glob(f"*{suffix}"))
    if out in existing and not options.overwrite:
        _check_replaceable(out, run if run.is_dir() else run.parent)
    for file, agents in _write(policy, out, kind, options.unity).items():
        replaced = ", in place of the file that was there" if file in existing else ""
        whose = f" for {', '.join(agents)}" if len(policy.agents) > 1 else ""
        print(f"Wrote {file}{whose}{replaced}")
    if policy.is_stochastic:
        print("This policy scores more when it draws its actions. The model takes the likeliest ones.")
    if policy.wrappers:
        print("These wrappers are not in the model. The game must repeat them, the first nearest to itself:")
        print("\n".join(f"  {described(entry)}" for entry in policy.wrappers))


def _write(policy: "Policy", out: Path, kind: str, unity: bool) -> dict[Path, list[str]]:
    """Returns each file's agents."""
    from erl.policy import onnx_model, source
    from erl.storage import write_atomically

    if kind == "onnx":
        return onnx_model.export_onnx(policy, out, unity)
    write_atomically(out, source.as_c(policy) if kind == "c" else source.as_numpy(policy))
    return {out: policy.agents}


def _check_replaceable(file: Path, run: Path) -> None:
    """An export may replace an earlier export, unless that is another run's own."""
    from erl.runs.files.folder import read_summary

    fix = "Choose another --out, or replace it with --overwrite."
    if read_summary(file.parent) and not file.parent.samefile(run):
        raise ErlError(f"{file} belongs to another run. {fix}")
    if file.stat().st_size and not _is_an_export(file):
        raise ErlError(f"{file} exists, and is not a model that erl exported. {fix}")


def _is_an_export(file: Path) -> bool:
    from erl.policy.source import is_exported

    if file.suffix != ".onnx":
        return is_exported(file)
    onnx = require("onnx", "onnx")
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(file, load_external_data=False)
    except DecodeError:
        return False
    return any(tensor.name == "obs_0" for tensor in model.graph.input)
