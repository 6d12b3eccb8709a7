"""Write a model for ONNX Runtime, StableHLO or timm."""

import argparse

from reidjax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, a work folder or a checkpoint")
    parser.add_argument("--format", choices=("onnx", "stablehlo", "timm"), required=True)
    parser.add_argument("--out", metavar="PATH", required=True, help="a file, or for timm a new folder")


def run(arguments: argparse.Namespace) -> None:
    from etils import epath

    from reidjax.api import export

    out, kind = epath.Path(arguments.out).expanduser(), arguments.format
    # Only an earlier export is ever replaced, which keeps every file of a model or a run safe.
    if kind != "timm" and out.exists() and (out.is_dir() or out.suffix.lower() != f".{kind}"):
        raise UserError(f"{out} is in use. Give --out a new file, or one that ends in .{kind} to replace.")
    nearness = export(arguments.model, kind, out)
    print(f"{out}: checked against the model, with {nearness}")
