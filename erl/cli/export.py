"""Write a trained policy as ONNX, with normalisation and action scaling inside."""

import argparse
from pathlib import Path

from erl.cli.play import load_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or a policy file")
    parser.add_argument("--out", metavar="FILE", help="default: policy.onnx beside the policy")
    parser.add_argument(
        "--unity", action="store_true", help="use Unity's tensors, as a policy trained in Unity always does"
    )


def execute(options: argparse.Namespace) -> None:
    from erl.errors import ErlError
    from erl.export.onnx_model import NAME, export_onnx

    run = Path(options.run).expanduser()
    policy = load_run(run)[0]
    out = Path(options.out).expanduser() if options.out else run if run.is_dir() else run.with_suffix(".onnx")
    out = out / NAME if out.is_dir() else out
    if out.suffix != ".onnx":
        raise ErlError(f"--out {out} should be a folder, or end in .onnx")
    for file, agents in export_onnx(policy, out, options.unity).items():
        print(f"Wrote {file}" + f" for {', '.join(agents)}" * (len(policy.agents) > 1))
