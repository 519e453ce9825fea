# @package _global_
defaults:
  - multiclass@task

task:
  name: next_item
  monitor: val/mrr@10 # a ranking goes on improving after the loss has turned

data:
  max_vocabulary: 1000000

early_stopping: { patience: 3, min_delta: 0.0002 } # among many classes, all scores are small

model:
  causal: true
  dropout: 0.4
  token_dropout: 0.02 # the next item hangs on exactly which came before
