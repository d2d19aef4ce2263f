"""`check`: whether a lock, ours or another tool's, runs on a target. It needs no solve."""
