# @package _global_
# The people, places and organisations in a tweet.
# Data: the Broad Twitter Corpus (Derczynski, Bontcheva and Roberts 2016; CC BY 4.0).
data:
  train: btc/train.conll.gz
  val: btc/val.conll.gz
  test: btc/test.conll.gz
  inputs: token
  target: tag
