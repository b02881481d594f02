"""`aajax show`: print a policy's table, with magnitudes in physical units."""

import argparse

from aajax.cli import flags as shared
from aajax.cli.console import Console
from aajax.policy.display import as_text
from aajax.policy.load import load_policy


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_policy_flags(parser)
    side = shared.whole_number(1, 2**14)
    parser.add_argument("--image-size", type=side, metavar="N", help="give lengths in pixels")


def run(flags: argparse.Namespace, console: Console) -> None:
    policy = load_policy(flags.policy, flags.scale)
    size = flags.image_size and (flags.image_size, flags.image_size)
    console.say(as_text(policy.sub_policies, policy.scale, policy.bins, policy.draws, size))
