"""Running a policy on a batch.

`augment.py` checks the arguments (`batch.py`, `pixel_format.py`) and draws what each image gets
(`choices.py`). `running.py` turns that into physical arguments (`steps.py`) and passes them to the
platform's backend: `cpu.py`, `gpu.py` or `tpu.py`, which share `kernels.py` and `warps.py`.
`each_shard.py` gives a backend the images of one device. Masks, boxes and keypoints are in
`annotations.py` and `following.py`. The operations are defined in `aajax.policy.operations`.

A *step* is one operation that one image drew, with its arguments. A *warp* moves pixels by an
affine map. A *level* is a value from 0 to 255, and a *look-up table* gives each level a new one.
"""
