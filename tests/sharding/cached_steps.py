"""Compiles sharded steps with an accelerator's code: python -m tests.sharding.cached_steps CACHE

For each, it prints whether the cache had it, and a hash of what the real platform would be given.
"""

import hashlib
import sys
from itertools import product

import jax

import aajax
from tests.ops.samples import random_chains, varied_images
from tests.platforms import lowered_for
from tests.sharding.ways import WAYS, use_eight_devices

if __name__ == "__main__":
    jax.config.update("jax_compilation_cache_dir", sys.argv[1])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    use_eight_devices()
    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
    policy = random_chains(rows=12, operations=("Rotate", "Equalize", "SamplePairing"), length=1)
    images, key = varied_images(16, 128, 128, 1), jax.random.key(0)

    def spread_as(way):
        return WAYS[way].spread(lambda x, key: aajax.augment(x, policy, key), images)

    for platform, way in product(("tpu", "cuda"), ("Auto", "Explicit")):
        step, batch, _ = spread_as(way)
        text = step.trace(batch, key).lower(lowering_platforms=(platform,)).as_text()
        with lowered_for(platform):
            lowered = spread_as(way).step.lower(batch, key)
        events.clear()
        lowered.compile()
        found = "/jax/compilation_cache/cache_hits" in events
        print("cached" if found else "compiled", hashlib.sha256(text.encode()).hexdigest())
