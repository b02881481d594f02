"""The commands' programs lower for eight accelerators, with only the allowed custom calls."""

import pytest

from tests.lowerings import ALLOWED_CUSTOM_CALLS, custom_calls
from tests.sharding.programs import PLATFORMS, RUNS, lowered_programs

# Tracing these deep models takes from 10 to 90 seconds each.
SLOW = {"shake-shake", "pyramidnet", "amoebanet", "inception"}
ALWAYS = {"the paper's search"}


def marks_of(run):
    return () if run in ALWAYS else pytest.mark.slow if run in SLOW else pytest.mark.integration


@pytest.mark.parametrize("run", [pytest.param(run, marks=marks_of(run)) for run in RUNS])
def test_the_programs_of_a_run(on_eight_devices, run):
    programs = on_eight_devices(lowered_programs, run)
    for platform in PLATFORMS:
        step = programs["step", platform]
        assert step.devices == 8
        assert "bf16" in step.text
    for name, program in programs.items():
        assert custom_calls(program.text) <= ALLOWED_CUSTOM_CALLS, name
