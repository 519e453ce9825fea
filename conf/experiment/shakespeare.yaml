# @package _global_
# The next character of tinyshakespeare (compiled by A. Karpathy). The last tenth validates.
defaults:
  - override /task: next_token

data:
  train: tinyshakespeare/input.txt
  sequence_length: 128
  batch_size: 16

model:
  embedding_size: 64
  inner: { hidden_size: 256 }
  outer: { hidden_size: 384 }

optimizer:
  lr: 0.004
  weight_decay: 0.1
  schedule: cosine

trainer:
  max_epochs: 12
