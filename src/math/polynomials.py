"""Writes polynomials.rs beside this file. Needs mpmath and rustfmt."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import mpmath as mp

mp.mp.dps = 80
Function = Callable[[mp.mpf], mp.mpf]

HALF_LN2 = mp.mpf("0.347")
EXP = (
    "(exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2",
    lambda r: mp.hyp1f1(1, 3, r) / 2,
    [-HALF_LN2, HALF_LN2],
)
LOG = (
    "(log(1 + f) - f) / f^2 for 1 + f between sqrt(1/2) and sqrt(2)",
    lambda f: -mp.hyp2f1(1, 2, 3, -f) / 2,
    [mp.sqrt(0.5) - 1, mp.sqrt(2) - 1],
)
SIN = (
    "sin(pi a) / a in powers of a^2, for |a| <= 1/2",
    lambda s: mp.pi * mp.sincpi(mp.sqrt(s)),
    [0, 0.25],
)
COS = (
    "cos(pi a) in powers of a^2, for |a| <= 1/2",
    lambda s: mp.cospi(mp.sqrt(s)),
    [0, 0.25],
)


def fit(name: str, terms: int, text: str, function: Function, interval: list[mp.mpf]) -> str:
    coefficients, error = mp.chebyfit(function, interval, terms, error=True)
    values = ", ".join(repr(float(c)) for c in reversed(coefficients))
    return f"/// {text}, within {float(error):.1e}.\npub const {name}: &[f64] = &[{values}];\n"


def main() -> None:
    parts = [
        "//! Chebyshev fits, lowest power first. Written by polynomials.py.\n"
        "#![allow(clippy::approx_constant)]\n",
        fit("EXP_SINGLE", 5, *EXP),
        fit("EXP_DOUBLE", 10, *EXP),
        fit("LOG_SINGLE", 8, *LOG),
        fit("LOG_DOUBLE", 20, *LOG),
        fit("SIN_PI", 5, *SIN),
        fit("COS_PI", 5, *COS),
    ]
    target = Path(__file__).with_suffix(".rs")
    target.write_text("\n".join(parts))
    subprocess.run(["rustfmt", target], check=True)


if __name__ == "__main__":
    main()
