# @package _global_
# The next beauty product that a user reviews.
# Data: McAuley, Targett, Shi and van den Hengel, prepared by Zhou et al.
defaults:
  - override /task: next_item

data:
  train: beauty/reviews.csv.gz
  levels: [user]
  order_by: step
  target: item
  hold_out: last
