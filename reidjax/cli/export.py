"""Write a model for ONNX Runtime, StableHLO or timm."""

import argparse
from typing import IO


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, a work folder or a checkpoint")
    parser.add_argument("--format", choices=("onnx", "stablehlo", "timm"), required=True)
    parser.add_argument("--out", metavar="PATH", required=True, help="a file, or for timm a new folder")


def run(arguments: argparse.Namespace) -> None:
    from etils import epath

    from reidjax import files
    from reidjax.api import export

    out, kind = epath.Path(arguments.out).expanduser(), arguments.format
    if kind != "timm":
        is_ours = {"onnx": _is_our_onnx, "stablehlo": _is_our_stablehlo}[kind]
        files.check_replaceable(out, f"an export to {kind}", is_ours)
    nearness = export(arguments.model, kind, out)
    print(f"{out}: checked against the model, with {nearness}")


def _is_our_onnx(file: IO[bytes]) -> bool:
    """The protocol buffer begins with its version and `producer_name`, so the weights need not be read."""
    return b"\x12\x07reidjax" in file.read(16)


def _is_our_stablehlo(file: IO[bytes]) -> bool:
    """The format names no producer, so the function's signature stands in for one."""
    import jax

    from reidjax.export.stablehlo import PLATFORMS

    exported = jax.export.deserialize(bytearray(file.read()))
    [images] = exported.in_avals
    return (exported.fun_name, exported.platforms, images.dtype, images.ndim) == (
        "run",
        PLATFORMS,
        "uint8",
        4,
    )
