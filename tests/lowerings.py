"""Reading the text of a lowered or a compiled program."""

import re

# The custom calls that a program for a TPU or a GPU may have. A TPU refuses those that call back
# into Python, so before you add one, look it up in JAX's and XLA's tests and trackers.
ALLOWED_CUSTOM_CALLS = set()
COLLECTIVES = r"all-gather|all-to-all|all-reduce|collective-permute|reduce-scatter"


def custom_calls(stablehlo):
    return set(re.findall(r'custom_call @"?([\w.$]+)', stablehlo))


def operations(stablehlo):
    return set(
        re.findall(r'(?:= |^\s*)"?((?:stablehlo|chlo|mhlo|sdy)\.\w+)', stablehlo, re.MULTILINE)
    )


def collectives(hlo):
    """The lines of a compiled program on which devices exchange values."""
    return re.findall(rf"^.* (?:{COLLECTIVES})(?:-start)?\(.*$", hlo, re.MULTILINE)


def open_loops(hlo):
    """For each compiled loop whose trips depend on values, its text, with all that it calls."""
    computations = dict(re.findall(r"^%(\S+) \(.*\{\n((?:  .*\n)*)\}", hlo, re.MULTILINE))

    def with_callees(text):
        names = computations.keys() & re.findall(r"%([\w.-]+)", text)
        return "\n".join([text, *(with_callees(computations[name]) for name in names)])

    loops = re.findall(r"^.* while\(.*$", hlo, re.MULTILINE)
    return [with_callees(each) for each in loops if "known_trip_count" not in each]
