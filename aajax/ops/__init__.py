"""Running a policy on a batch.

`augment.py` checks the arguments (`batch.py`), draws what each image gets (`choices.py`), turns
that into physical arguments (`steps.py`) and passes them to the backend for the platform: `cpu.py`,
`gpu.py` or `tpu.py`. The backends share the kernels in `kernels.py`. Masks and boxes are in
`annotations.py`. The operations themselves are defined in `aajax.policy.operations`.
"""
