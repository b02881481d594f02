"""Times `aajax.augment` beside its peers, its released version, and itself on two cores.

python benchmarks/augment.py DATASET [--policy cifar10] [--count 512] [--image-size N] [--peers PY]
    [--contenders NAME ...] [--rounds N]

All get the same real images and policy. Only two-cores and two-devices get a second core.
It needs Linux.
"""

import argparse
from contextlib import ExitStack

import contenders
from measuring import batch_of
from race import Entrant, add_race_flags, print_results, race
from released import RELEASED, released_source

import aajax

TWO_CORES, TWO_DEVICES = "two-cores", "two-devices"
NAMES = ("aajax", TWO_CORES, TWO_DEVICES, RELEASED, "one-pass", "Pillow", *contenders.PEERS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="RGB images, as for --dataset")
    parser.add_argument("--policy", default="cifar10", choices=("cifar10", "svhn", "imagenet"))
    parser.add_argument("--count", type=int, default=512)
    parser.add_argument("--image-size", type=int)
    add_race_flags(parser, NAMES, rounds=9)
    flags = parser.parse_args()
    images = batch_of(flags.dataset, flags.count, flags.image_size)
    job = contenders.Job(images, flags.policy, aajax.load_policy(flags.policy).sub_policies)

    script = contenders.__file__
    entrants = {name: Entrant(script, name) for name in contenders.OWN}
    entrants[TWO_CORES] = Entrant(script, "aajax", cores=2)
    entrants[TWO_DEVICES] = Entrant(script, TWO_DEVICES, cores=2)
    if flags.peers:
        entrants |= {name: Entrant(script, name, flags.peers) for name in contenders.PEERS}
    with ExitStack() as stack:
        if RELEASED in flags.contenders:
            source = stack.enter_context(released_source())
            entrants[RELEASED] = Entrant(script, "aajax", source=source)
        chosen = {name: entrants[name] for name in flags.contenders if name in entrants}
        results = race(job, chosen, flags.rounds)

    print_results(f"{flags.policy} on {images.shape}", results, ["Pillow", *contenders.PEERS])
    ours = results.get("aajax")
    if ours and (old := results.get(RELEASED)):
        print(
            f"Against {RELEASED}: {ours.rate / old.rate:.2f} times the speed, "
            f"{ours.first_call / old.first_call:.2f} times the first call's time, "
            f"{ours.memory / old.memory:.2f} times the peak memory"
        )
    for name, form in (TWO_CORES, "one device"), (TWO_DEVICES, "two devices"):
        if ours and (two := results.get(name)):
            print(f"Two cores against one, as {form}: {two.rate / ours.rate:.2f} times the speed")


if __name__ == "__main__":
    main()
