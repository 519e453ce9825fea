# @package _global_
# A taxi's next pick-up or drop-off, and when it comes. Data: Whong, prepared by Xue et al.
defaults:
  - override /task: next_item

data:
  train: taxi/train.csv.gz
  val: taxi/val.csv.gz
  test: taxi/test.csv.gz
  levels: [taxi]
  order_by: hours
  target: event

task: { timed: true, monitor: val/log_likelihood }
model: { dropout: 0.1, outer: { num_layers: 2, residual: true } }
