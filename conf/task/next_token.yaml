# @package _global_
defaults:
  - multiclass@task

task:
  name: next_token

model:
  causal: true
  dropout: 0.1
  token_dropout: 0 # the next token hangs on exactly which came before
  bridge: { pool: last }
