# @package _global_
task:
  name: next_token
  monitor: val/loss

model:
  causal: true
  dropout: 0.1
  token_dropout: 0 # the next token hangs on exactly which came before
  bridge: { pool: last }
