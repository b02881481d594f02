"""What a policy is: its operations, the magnitude scales, the table of sub-policies and its file.

The code that runs a policy on a batch is in `aajax.ops`.
"""
