leaderboard: amd-mxfp4-mm
gpu: MI355X
# As published, in UTC. Before an upload the server's own deadline is asked for.
deadline: 2026-04-07 07:59

# The task, with the keys of the board's task.yml.
description: |
  Quantise bf16 A (m x k) to MXFP4 and multiply it by the transpose of MXFP4 B (n x k), giving
  bf16 C (m x n). An output is right within rtol = atol = 0.01.
lang: py
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: reference.py, source: reference.py}
test_timeout: 420
benchmark_timeout: 420
ranked_timeout: 600
ranking_by: geom
tests:
  - {m: 8, n: 2112, k: 7168, seed: 124}
  - {m: 16, n: 3072, k: 1536, seed: 6635}
  - {m: 64, n: 3072, k: 1536, seed: 45}
  - {m: 256, n: 2880, k: 512, seed: 78}
benchmarks:
  - {m: 4, n: 2880, k: 512, seed: 4565}
  - {m: 16, n: 2112, k: 7168, seed: 15}
  - {m: 32, n: 4096, k: 512, seed: 457}
  - {m: 32, n: 2880, k: 512, seed: 54}
  - {m: 64, n: 7168, k: 2048, seed: 687}
  - {m: 256, n: 3072, k: 1536, seed: 7856}

# What the harness adds.
probes: probes.py
runner_modules: [torch, triton, numpy, aiter, flydsl, utils, eval]
# aiter_source: ../aiter
