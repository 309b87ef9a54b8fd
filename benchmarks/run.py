"""Run the benchmarks, and print Markdown tables. They need Linux, and an otherwise idle machine."""

import argparse
import secrets
from pathlib import Path

import clusters
import expressions
import features
import joint
import nulls
import peers
import proofs
import refits
import scale
import scales
import workflows

SUITES = {
    "clusters": clusters.run,
    "features": features.run,
    "large": workflows.large,
    "sparse": scale.sparse_problems,
    "coverage": scale.coverage,
    "nulls": nulls.run,
    "lasso": peers.lasso,
    "shapes": peers.shapes,
    "defaults": peers.defaults,
    "joint": joint.run,
    "reference": peers.reference,
    "user": workflows.user_constraint,
    "warm": refits.warm,
    "tuning": refits.tuning,
    "wide": refits.wide,
    "expressions": expressions.run,
    "scales": scales.run,
    "proofs": proofs.run,
    "special": workflows.special,
    "details": workflows.details,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
parser.add_argument("--prices", type=Path, help="a CSV of prices, to run on real data too")
parser.add_argument("--sectors", type=Path, help="a CSV of each ticker's sector, for clusters")
parser.add_argument("--labelled", type=Path, help="a folder of labelled sets, for clusters")
parser.add_argument("--sizes", type=int, nargs="+", default=[20, 100, 500, 2000])
parser.add_argument("--ratios", type=float, nargs="+", default=[2.0, 0.5], help="n over p")
parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
parser.add_argument("--only", nargs="+", help="the features, losses or estimators to run")
parser.add_argument("--draws", type=int, default=20, help="of each null, for each estimator")
parser.add_argument("--pairs", action="store_true", help="race the reference on pairs of terms too")
parser.add_argument("--time-limit", type=float, default=60.0, help="seconds per solve")
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="fresh by default")
args = parser.parse_args()

print(f"Seed {args.seed}")
for name in args.suites or SUITES:
    SUITES[name](args)
