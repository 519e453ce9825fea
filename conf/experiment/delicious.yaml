# @package _global_
# The next tag that a user puts on a bookmark, given the bookmark's tags so far and the earlier bookmarks.
# Data: HetRec 2011 (Cantador, Brusilovsky and Kuflik), prepared by Chen and Wong.
defaults:
  - override /task: next_item

data:
  train: delicious/tags.csv.gz
  levels: [user, session]
  order_by: session
  target: tag
  split_by: part

task: { score: within }
